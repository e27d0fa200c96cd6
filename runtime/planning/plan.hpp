// Which kernels an op needs. A plan depends on the spec, the target and any tuning, and no kernel on the sizes of
// leading or spatial axes, so a machine without a GPU prewarms all that a server asks for.
#pragma once

#include <fmt/core.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "runtime/ops/family.hpp"
#include "runtime/planning/hardware.hpp"
#include "runtime/spec/tuning.hpp"

namespace fusejit::detail {

class BoundOp;

// Which launches a kernel is for. The variants of one schedule give the same bits.
enum class Variant : std::uint8_t { any_alignment, aligned, few_rows, resident };

inline std::string describe(Variant variant) {
  std::string text(name_of(variant));
  std::ranges::replace(text, '_', ' ');
  return text;
}

// Wider rows may be summed in an order that depends on the number of rows.
inline constexpr std::int64_t kMaxInvariantWidth = 65536;

// A kernel calls `schedule<Config>(args)` of ops/<family>/<schedule>.cuh.
struct KernelSource {
  std::string_view family{};
  std::string_view schedule{};
  std::string variant{};         // for people
  std::string_view arguments{};  // their type
  int block = 0;                 // the most threads that a launch may use
  int min_blocks = 0;            // that should fit on an SM, which caps the registers; 0 for no cap
  int largest_cluster = 0;       // 0 unless its blocks may wait for each other
  bool fills_sms = false;        // a cooperative launch puts as many of its blocks on each SM as fit
  std::string includes{};
  std::string members{};  // of Config

  void type(std::string_view name, std::string_view value) {
    members += fmt::format("  using {} = {};\n", name, value);
  }
  void constant(std::string_view name, const auto& value) {
    members += fmt::format("  static constexpr auto {} = {};\n", name, value);
  }
  // For a constant that is false in Defaults.
  void flag(std::string_view name, bool set) {
    if (set) constant(name, true);
  }
};

struct OpPlan {
  std::string summary;  // for people
  std::size_t argument_bytes = 0;
  int least_shared_bytes = 0;  // that a block of a pinned size must have room for
  std::vector<KernelSource> kernels{};
  std::function<std::unique_ptr<const BoundOp>(const Capacity&)> bind{};
};

inline OpPlan plan_of(const OpSpec& spec, Target target, const Choice& choice) {
  return family_of(spec.kind).plan(spec, target, choice);
}

inline OpPlan plan_of(const OpSpec& spec, Target target) { return plan_of(spec, target, pinned_choice(spec)); }

}  // namespace fusejit::detail
