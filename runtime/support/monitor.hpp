#pragma once

#include <atomic>
#include <fusejit/runtime.hpp>
#include <mutex>
#include <string_view>

namespace fusejit::detail {

// A runtime's log and counters.
class Monitor {
 public:
  // Without a callback, messages from the level in FUSEJIT_LOG up go to standard error.
  explicit Monitor(LogCallback callback);

  void log(LogLevel level, std::string_view message);

  // A warning the first time, and a debug message from then on.
  void disk_failed(std::string_view cause);

  void count(const Counters& more);
  [[nodiscard]] Counters counters() const;

 private:
  LogCallback callback_;
  std::mutex callback_mutex_;
  std::atomic_flag disk_warned_;
  mutable std::mutex counters_mutex_;
  Counters counters_;
};

}  // namespace fusejit::detail
