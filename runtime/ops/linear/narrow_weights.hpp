// Which formats of codes and scales linear reads, and the shapes of the scales.
#pragma once

#include "runtime/ops/linear/weights.hpp"
#include "runtime/spec/shapes.hpp"

namespace fusejit::detail::linear {

inline constexpr RoleSet kGroupScales{Role::weight_scale, Role::weight2_scale, Role::weight3_scale};
inline constexpr RoleSet kStaticScales{Role::weight_static_scale, Role::weight2_static_scale,
                                       Role::weight3_static_scale};

struct ScaleGrid {
  DType dtype;           // of one scale
  std::int64_t values;   // of K, that share a scale
  std::int64_t outputs;  // that share a scale
  std::int64_t in_row;
  int in_element;  // of the tensor: an int32 has four
};

ScaleGrid scale_grid_of(const OpSpec& spec);

// Throws a ConfigError that names the key at fault.
void check_weight_format(const OpSpec& spec);

// For one of kGroupScales or kStaticScales.
TensorRule rule_of_scales(const OpSpec& spec, Role role);

// Sets the keys that follow from a call's scales, unless the call has set them. The weights' sizes are known.
void infer_scale_keys(OpSpec& spec, const WeightRow& row, std::optional<DType> dtype, const Dims& shape);

}  // namespace fusejit::detail::linear
