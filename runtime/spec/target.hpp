#pragma once

#include <compare>
#include <string>
#include <string_view>
#include <vector>

namespace fusejit::detail {

// A GPU architecture: all that a kernel's source may depend on.
struct Target {
  int sm = 0;  // 90 for sm_90

  [[nodiscard]] bool has_clusters() const { return sm >= 90; }
  [[nodiscard]] bool has_dependent_launch() const { return sm >= 90; }
  [[nodiscard]] bool copies_in_background() const { return sm >= 80; }
  [[nodiscard]] bool has_copy_engine() const { return sm >= 90; }
  [[nodiscard]] bool converts_to_fp4() const { return sm >= 100; }
  [[nodiscard]] int widest_access() const { return sm >= 100 ? 32 : 16; }
  [[nodiscard]] std::string name() const { return "sm_" + std::to_string(sm); }

  auto operator<=>(const Target&) const = default;
};

inline constexpr Target kOldestTarget{75};

// The lower targets whose code this one runs too, the nearest first: sm_86 and sm_80 for sm_89, and none for a Tegra.
std::vector<Target> lower_targets(Target target);

// Such as "sm_90", in any letter case. The suffix a or f is accepted and dropped, since the compiler
// gets one wherever a kernel needs it. Throws ConfigError.
Target parse_target(std::string_view text);

}  // namespace fusejit::detail
