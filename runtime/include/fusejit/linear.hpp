// The op linear: y = x @ weightᵀ + bias, with the steps around it. docs/linear.md has the meaning of each field.
#pragma once

#include <fusejit/op.hpp>
#include <fusejit/spec.hpp>

namespace fusejit {

enum class NormKind : std::uint8_t { none, rms, layer };

template <>
struct Spec<OpKind::linear> {
  std::string name{};
  DType dtype = DType::f32;
  Dims shape{};

  // The op has a weight for each of these that is not 0.
  std::int64_t out_features = 0;
  std::int64_t out_features2 = 0;
  std::int64_t out_features3 = 0;
  bool transposed = false;
  bool constant_weights = false;
  bool bias = false;
  bool bias2 = false;
  bool bias3 = false;

  // Before the product.
  NormKind norm_kind = NormKind::none;
  bool norm_weight = false;
  bool norm_bias = false;
  bool input_norm_weight = false;
  bool residual = false;
  bool residual_out = false;
  std::optional<double> eps{};
  double weight_offset = 0;
  double residual_alpha = 1;
  bool round_before_weight = false;
  std::optional<DType> param_dtype{};
  std::optional<DType> residual_dtype{};

  // After it.
  Activation activation = Activation::none;
  bool gated = false;
  GateLayout gate_layout = GateLayout::halves;
  std::optional<double> gate_limit{};
  std::optional<double> up_offset{};
  bool y_residual = false;
  std::optional<DType> y_dtype{};

  LaunchPins launch{};
  bool pdl = true;

  // With `num_experts`, the op has the input `experts`.
  std::int64_t num_experts = 0;
  std::int64_t experts_per_token = 0;
  bool expert_weights = false;
  std::optional<DType> expert_weights_dtype{};

  // For weights that are codes. Either all the weights have a kind of scale, or none has.
  std::optional<DType> weight_dtype{};
  bool weight_scale = false;
  bool weight2_scale = false;
  bool weight3_scale = false;
  bool weight_static_scale = false;
  bool weight2_static_scale = false;
  bool weight3_static_scale = false;
  std::optional<DType> weight_scale_dtype{};
  std::int64_t weight_group_size = 0;
  std::int64_t weight_group_outputs = 0;
  bool swizzled_scales = false;
};

using Linear = Spec<OpKind::linear>;

// Give exactly the tensors that the op was made with. A scalar that is left out keeps the spec's value.
struct LinearArgs {
  Tensor x{};
  Tensor weight{};
  Tensor weight2{};
  Tensor weight3{};
  Tensor bias{};
  Tensor bias2{};
  Tensor bias3{};
  Tensor norm_weight{};
  Tensor norm_bias{};
  Tensor input_norm_weight{};
  Tensor residual{};
  Tensor y_residual{};

  Tensor y{};
  Tensor residual_out{};

  std::optional<double> eps{};
  std::optional<double> weight_offset{};
  std::optional<double> residual_alpha{};
  std::optional<double> gate_limit{};
  std::optional<double> up_offset{};

  Tensor experts{};
  Tensor expert_weights{};

  Tensor weight_scale{};
  Tensor weight2_scale{};
  Tensor weight3_scale{};
  Tensor weight_static_scale{};
  Tensor weight2_static_scale{};
  Tensor weight3_static_scale{};
};

template <>
inline constexpr bool kIsFamilyArgs<LinearArgs> = true;

}  // namespace fusejit
