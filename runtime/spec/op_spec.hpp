// An op as the library holds it, whether it came from C++ or from a config.
#pragma once

#include <algorithm>
#include <cstdint>
#include <fusejit/spec.hpp>
#include <optional>
#include <string>
#include <string_view>

#include "runtime/spec/formats.hpp"
#include "runtime/spec/roles.hpp"

namespace fusejit::detail {

inline constexpr std::int64_t kMaxWidth = std::int64_t{1} << 30;
inline constexpr std::int64_t kMaxHeads = std::int64_t{1} << 16;
inline constexpr std::int64_t kMaxElements = std::int64_t{1} << 48;

struct OpSpec {
  std::string name{};
  OpKind kind = OpKind::add;
  DType dtype = DType::f32;
  Dims shape{};
  RoleSet tensors{};
  int begin_axis = -1;
  int axis = -1;
  std::int64_t groups = 0;
  Layout layout = Layout::channels_first;
  std::optional<double> eps{};
  EpsMode eps_mode = EpsMode::add;
  std::optional<DType> param_dtype{};
  std::optional<DType> residual_dtype{};
  ResidualBroadcast residual_broadcast = ResidualBroadcast::none;
  double residual_alpha = 1;
  double weight_offset = 0;
  bool round_before_weight = false;
  bool round_stats = false;
  Activation activation = Activation::none;
  bool gated = false;
  std::optional<Epilogue> epilogue{};
  std::optional<Quant> quant{};
  LaunchPins launch{};
  bool pdl = true;
  bool gate_before_norm = false;
  GateLayout gate_layout = GateLayout::halves;
  std::optional<double> gate_limit{};
  std::optional<double> up_offset{};
  bool per_head_params = false;
  std::optional<DType> y_dtype{};
  std::optional<Rope> rope{};
  std::int64_t kv_heads = 0;
  std::optional<DType> cache_dtype{};
  std::optional<DType> input_bias_dtype{};

  [[nodiscard]] bool has(Role role) const { return tensors.has(role); }
  [[nodiscard]] bool normalizes() const {
    if (kind == OpKind::qkv) return has(Role::weight) || has(Role::k_weight);
    return kind != OpKind::activation && kind != OpKind::add;
  }
  [[nodiscard]] bool has_weights() const {
    return tensors.among({Role::weight, Role::input_norm_weight, Role::k_weight}).any();
  }
  [[nodiscard]] bool clamps_gate() const { return gate_limit || up_offset; }
  // Whether the kernels are made for the sizes of the channel axes.
  [[nodiscard]] bool has_fixed_channels() const {
    return normalizes() || gated || quantizes_dynamically() || rope || kind == OpKind::qkv;
  }
  [[nodiscard]] bool subtracts_mean() const { return kind == OpKind::layer_norm || kind == OpKind::group_norm; }
  [[nodiscard]] bool scales_each(ScaleSpan span) const { return quant && scale_format_of(quant->mode).span == span; }
  [[nodiscard]] bool quantizes_dynamically() const { return quant && !scales_each(ScaleSpan::tensor); }
  [[nodiscard]] bool has_block_format() const { return quant && is_block_format(quant->mode); }
  [[nodiscard]] bool writes_fp4() const { return quant && quant->dtype == DType::fp4_e2m1; }
  [[nodiscard]] int scale_group() const { return quant ? group_of(*quant) : 0; }
  [[nodiscard]] ScaleLayout scale_layout() const { return quant ? quant->scale_layout : ScaleLayout::row_major; }
  // A warp holds a whole group of values that share a scale, and a thread whole bytes of codes.
  [[nodiscard]] int shortest_pack() const {
    return quant ? std::max(scale_group() / kernels::kWarp, values_in_element(quant->dtype)) : 1;
  }
  [[nodiscard]] int widest_pack() const { return static_cast<int>(32 / size_of(dtype)); }
  // The full-size tensors of which this op takes only a value for each channel, or each sample and channel.
  [[nodiscard]] RoleSet per_channel() const {
    return residual_broadcast == ResidualBroadcast::none ? RoleSet{} : RoleSet{Role::residual};
  }
  [[nodiscard]] DType real_dtype() const { return dtype == DType::f64 ? DType::f64 : DType::f32; }
};

template <OpKind Kind>
OpSpec to_op_spec(const Spec<Kind>& spec) {
  RoleSet tensors;
#define FUSEJIT_ROW(name, ...) \
  if constexpr (!kImplied.has(Role::name)) tensors.add(Role::name, spec.name);
  FUSEJIT_TENSORS(FUSEJIT_ROW)
#undef FUSEJIT_ROW
  return {.name = spec.name,
          .kind = Kind,
          .dtype = spec.dtype,
          .shape = spec.shape,
          .tensors = tensors,
          .begin_axis = spec.begin_axis,
          .axis = spec.axis,
          .groups = spec.groups,
          .layout = spec.layout,
          .eps = spec.eps,
          .eps_mode = spec.eps_mode,
          .param_dtype = spec.param_dtype,
          .residual_dtype = spec.residual_dtype,
          .residual_broadcast = spec.residual_broadcast,
          .residual_alpha = spec.residual_alpha,
          .weight_offset = spec.weight_offset,
          .round_before_weight = spec.round_before_weight,
          .round_stats = spec.round_stats,
          .activation = spec.activation,
          .gated = spec.gated,
          .epilogue = spec.epilogue,
          .quant = spec.quant,
          .launch = spec.launch,
          .pdl = spec.pdl,
          .gate_before_norm = spec.gate_before_norm,
          .gate_layout = spec.gate_layout,
          .gate_limit = spec.gate_limit,
          .up_offset = spec.up_offset,
          .per_head_params = spec.per_head_params,
          .y_dtype = spec.y_dtype,
          .rope = spec.rope,
          .kv_heads = spec.kv_heads,
          .cache_dtype = spec.cache_dtype,
          .input_bias_dtype = spec.input_bias_dtype};
}

// Whether a config key means anything to this kind of op.
bool key_applies(std::string_view key, OpKind kind);
void require_key_applies(std::string_view key, OpKind kind);

// Throws a ConfigError if `launch` does not suit the op.
void check_pins(const OpSpec& spec);

// The spec with its implied tensors (such as x and y) added. Throws a ConfigError that names the key at
// fault. Everything after this takes only validated specs.
OpSpec validated(OpSpec spec);

// `op "mlp.gelu"`, or the kind of an op without a name.
std::string describe(const OpSpec& spec);

}  // namespace fusejit::detail
