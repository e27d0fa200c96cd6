#pragma once

#include <chrono>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <span>
#include <string>

#include "runtime/spec/config.hpp"
#include "runtime/spec/file_turn.hpp"
#include "runtime/support/monitor.hpp"

namespace fusejit::detail {

class Record;

// Adds entries to a config that many processes may be writing, and keeps all of its text. A failure is a warning, and
// leaves the file as it was. Safe from any thread.
class Recorder {
 public:
  Recorder(std::filesystem::path path, Monitor& monitor, std::chrono::milliseconds patience = FileTurn::kPatience);
  ~Recorder();

  // Each name gets an entry. One that a different entry has taken gets a number, with a warning. An entry without a
  // name is added only if no entry computes the same.
  void add(std::span<const Entry> entries, Target target);

  // As add(), for a call whose scalars may change each time. The first call of a name and op is added, and one with
  // other scalars brings a warning.
  void add_call(const OpSpec& call, Target target);

 private:
  bool try_to_add(std::span<const Entry> entries, Target target);
  void warn_once(const std::string& message);

  std::filesystem::path path_;
  Monitor& monitor_;
  std::chrono::milliseconds patience_;

  std::mutex mutex_;                // for the rest
  std::unique_ptr<Record> record_;  // the file as it was at the latest turn
  bool has_failed_ = false;
  bool missed_turn_ = false;
  std::map<std::string, std::string> first_calls_;  // their contents, by all else of the call and its target
  std::set<std::string> warnings_;
};

}  // namespace fusejit::detail
