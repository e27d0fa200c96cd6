#include "runtime/support/monitor.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstdio>

#include "runtime/support/text.hpp"

namespace fusejit::detail {
namespace {

LogCallback standard_error_log() {
  static constexpr std::array<std::string_view, 4> kLevels{"debug", "info", "warning", "off"};
  const std::string setting = environment("FUSEJIT_LOG").value_or("warning");
  const auto* const lowest = std::ranges::find(kLevels, lower_case(setting));
  if (lowest == kLevels.end()) {
    throw ConfigError(fmt::format("FUSEJIT_LOG is {}; it should be debug, info, warning or off", in_quotes(setting)));
  }
  return [lowest](LogLevel level, std::string_view message) {
    const auto* const name = &kLevels[static_cast<std::size_t>(level)];
    if (name >= lowest) std::fputs(fmt::format("fusejit: {}: {}\n", *name, message).c_str(), stderr);
  };
}

}  // namespace

Monitor::Monitor(LogCallback callback) : callback_(callback ? std::move(callback) : standard_error_log()) {}

void Monitor::log(LogLevel level, std::string_view message) {
  const std::scoped_lock lock(callback_mutex_);
  callback_(level, message);
}

void Monitor::disk_failed(std::string_view cause) {
  log(disk_warned_.test_and_set() ? LogLevel::debug : LogLevel::warning,
      fmt::format("the disk cache failed, so kernels may be kept in memory only: {}", cause));
}

void Monitor::count(const Counters& more) {
  const std::scoped_lock lock(counters_mutex_);
  counters_.memory_hits += more.memory_hits;
  counters_.disk_hits += more.disk_hits;
  counters_.compiles += more.compiles;
  counters_.compile_seconds += more.compile_seconds;
}

Counters Monitor::counters() const {
  const std::scoped_lock lock(counters_mutex_);
  return counters_;
}

}  // namespace fusejit::detail
