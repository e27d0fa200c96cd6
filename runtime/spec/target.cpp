#include "runtime/spec/target.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "runtime/support/text.hpp"

namespace fusejit::detail {

std::vector<Target> lower_targets(Target target) {
  std::vector<Target> lower;
  // Code runs on later GPUs of the same major version, but CUDA promises no such thing to or from a Tegra. Orin is 87,
  // and Thor 101 or 110. CUDA lists no desktop GPU as 88.
  constexpr std::array kTegras{87, 88, 101, 110};
  if (std::ranges::count(kTegras, target.sm) != 0) return lower;
  for (const int sm : {120, 103, 100, 86, 80}) {
    if (sm < target.sm && sm / 10 == target.sm / 10) lower.push_back({sm});
  }
  return lower;
}

Target parse_target(std::string_view text) {
  std::string digits = lower_case(text);
  digits.erase(0, digits.starts_with("sm_") ? 3 : std::string::npos);
  const char suffix = digits.ends_with('a') || digits.ends_with('f') ? digits.back() : '\0';
  if (suffix != '\0') digits.pop_back();

  Target target;
  const char* const end = digits.data() + digits.size();
  const auto [rest, error] = std::from_chars(digits.data(), end, target.sm);
  const bool has_such_suffix = suffix == '\0' || target.sm >= (suffix == 'a' ? 90 : 100);
  if (error != std::errc{} || rest != end || !has_such_suffix) {
    throw ConfigError(fmt::format("{} is not a target; write it as \"sm_90\"", in_quotes(text)));
  }
  if (target < kOldestTarget) {
    throw ConfigError(
        fmt::format("the target {} is older than {}, the oldest supported", in_quotes(text), kOldestTarget.name()));
  }
  return target;
}

}  // namespace fusejit::detail
