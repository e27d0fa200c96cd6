#include "runtime/spec/target.hpp"

#include <fmt/core.h>

#include <charconv>

#include "runtime/support/text.hpp"

namespace fusejit::detail {

Target parse_target(std::string_view text) {
  std::string digits = lower_case(text);
  if (digits.starts_with("sm")) digits.erase(0, digits.starts_with("sm_") ? 3 : 2);
  if (digits.size() >= 3 && digits[digits.size() - 2] == '.') digits.erase(digits.size() - 2, 1);

  Target target;
  const char* const end = digits.data() + digits.size();
  const auto [rest, error] = std::from_chars(digits.data(), end, target.sm);
  if (error != std::errc{} || rest != end) {
    throw ConfigError(fmt::format("{} is not a target; write it as \"sm_90\", with no suffix", in_quotes(text)));
  }
  if (target < kOldestTarget) {
    throw ConfigError(
        fmt::format("the target {} is older than {}, the oldest supported", in_quotes(text), kOldestTarget.name()));
  }
  return target;
}

}  // namespace fusejit::detail
