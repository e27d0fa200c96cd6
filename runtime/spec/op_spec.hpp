// An op as the library holds it, whether it came from C++ or from a config.
#pragma once

#include <algorithm>
#include <cstdint>
#include <fusejit/spec.hpp>
#include <optional>
#include <string>
#include <string_view>

#include "runtime/spec/formats.hpp"
#include "runtime/spec/keys.hpp"
#include "runtime/spec/roles.hpp"

namespace fusejit::detail {

inline constexpr std::int64_t kMaxWidth = std::int64_t{1} << 30;
inline constexpr std::int64_t kMaxElements = std::int64_t{1} << 48;

// What a tuning file may decide in the planner's place. Zero and false leave the decision to the planner.
struct Choice {
  int pack_size = 0;
  int block_size = 0;
  int row_threads = 0;
  bool wide_row = false;  // that schedule, even where another would fit

  bool operator==(const Choice&) const = default;
};

struct OpSpec {
  std::string name{};
  OpKind kind = OpKind::add;
  DType dtype = DType::f32;
  Dims shape{};
  RoleSet tensors{};
#define FUSEJIT_ROW(name, Type, ...) Type name = __VA_ARGS__;
  FUSEJIT_KEYS(FUSEJIT_ROW)
#undef FUSEJIT_ROW
  LaunchPins launch{};
  bool pdl = true;

  [[nodiscard]] bool has(Role role) const { return tensors.has(role); }
  [[nodiscard]] std::int64_t width() const { return shape[shape.rank() - 1]; }
  [[nodiscard]] bool clamps_gate() const { return gate_limit || up_offset; }
  // Whether no step lies between `before` and h.
  [[nodiscard]] bool before_gives_h() const {
    return !before.empty() &&
           !tensors.among({Role::input_bias, Role::input_norm_weight, Role::x_gate, Role::residual}).any();
  }
  [[nodiscard]] bool scales_each(ScaleSpan span) const { return quant && scale_format_of(quant->mode).span == span; }
  [[nodiscard]] bool quantizes_dynamically() const { return quant && !scales_each(ScaleSpan::tensor); }
  [[nodiscard]] bool has_multiplier() const { return scales_each(ScaleSpan::tensor) && !has(Role::static_scale); }
  [[nodiscard]] bool has_block_format() const { return quant && is_block_format(quant->mode); }
  [[nodiscard]] bool writes_fp4() const { return quant && quant->dtype == DType::fp4_e2m1; }
  [[nodiscard]] int scale_group() const { return quant ? group_of(*quant) : 0; }
  [[nodiscard]] ScaleLayout scale_layout() const { return quant ? quant->scale_layout : ScaleLayout::row_major; }
  // A warp holds a whole group of values that share a scale, and a thread whole bytes of codes.
  [[nodiscard]] int shortest_pack() const {
    return quant ? std::max(scale_group() / kernels::kWarp, values_in_element(quant->dtype)) : 1;
  }
  [[nodiscard]] int widest_pack() const { return static_cast<int>(32 / size_of(dtype)); }
  [[nodiscard]] DType real_dtype() const { return dtype == DType::f64 ? DType::f64 : DType::f32; }
};

// Whether a config key means anything to this kind of op.
bool key_applies(std::string_view key, OpKind kind);
void require_key_applies(std::string_view key, OpKind kind);

// For a family's check(): throws a ConfigError if an axis that the kernels are made for is -1, or too long.
void check_fixed_axes(const OpSpec& spec);

// Throws a ConfigError if `launch` does not suit the op.
void check_pins(const OpSpec& spec);

// The spec with its implied tensors (such as x and y) added. Throws a ConfigError that names the key at
// fault. Everything after this takes only validated specs.
OpSpec validated(OpSpec spec);

// `op "mlp.gelu"`, or the kind of an op without a name.
std::string describe(const OpSpec& spec);

}  // namespace fusejit::detail
