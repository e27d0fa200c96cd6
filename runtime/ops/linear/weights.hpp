// The one to three weights of linear, as its spec describes them.
#pragma once

#include <array>
#include <fusejit/ops/linear/arguments.cuh>
#include <span>

#include "runtime/spec/op_spec.hpp"

namespace fusejit::detail::linear {

using kernels::Gating;

struct WeightRow {
  Role weight;
  Role bias;
  Role scale;
  Role static_scale;
  std::int64_t OpSpec::* columns;
  OpKey key;

  [[nodiscard]] constexpr RoleSet roles() const { return {weight, bias, scale, static_scale}; }
};

inline constexpr std::array kWeightRows{
    WeightRow{Role::weight, Role::bias, Role::weight_scale, Role::weight_static_scale, &OpSpec::out_features,
              OpKey::out_features},
    WeightRow{Role::weight2, Role::bias2, Role::weight2_scale, Role::weight2_static_scale, &OpSpec::out_features2,
              OpKey::out_features2},
    WeightRow{Role::weight3, Role::bias3, Role::weight3_scale, Role::weight3_static_scale, &OpSpec::out_features3,
              OpKey::out_features3},
};

// Null unless the role is in one of those rows.
inline const WeightRow* row_for(Role role) {
  const auto* found = std::ranges::find_if(kWeightRows, [&](const WeightRow& row) { return row.roles().has(role); });
  return found != kWeightRows.end() ? found : nullptr;
}

inline std::span<const WeightRow> weights_of(const OpSpec& spec) {
  return std::span(kWeightRows).first(spec.out_features3 != 0 ? 3 : (spec.out_features2 != 0 ? 2 : 1));
}

// The last axis of y.
inline std::int64_t outputs_of(const OpSpec& spec) {
  return (spec.out_features + spec.out_features2 + spec.out_features3) / (spec.gated ? 2 : 1);
}

inline DType weight_dtype_of(const OpSpec& spec) { return spec.weight_dtype.value_or(spec.dtype); }
inline bool is_narrow(const OpSpec& spec) { return weight_dtype_of(spec) != spec.dtype; }

inline bool has_experts(const OpSpec& spec) { return spec.num_experts != 0; }
inline bool sums_experts(const OpSpec& spec) { return spec.has(Role::expert_weights); }

// x's leading axes that count rows.
inline int row_axes_of(const OpSpec& spec) { return spec.shape.rank() - (sums_experts(spec) ? 2 : 1); }

inline Gating gating_of(const OpSpec& spec) {
  if (!spec.gated) return Gating::none;
  if (spec.out_features2 != 0) return Gating::two_weights;
  return spec.gate_layout == GateLayout::halves ? Gating::halves : Gating::interleaved;
}

}  // namespace fusejit::detail::linear
