#include "runtime/spec/shapes.hpp"

#include <algorithm>

#include "runtime/ops/family.hpp"

namespace fusejit::detail {

ShapeRule axes_of_x(int first, int last) {
  ShapeRule shape;
  for (int axis = first; axis < last; ++axis) shape.push_back({axis, axis + 1});
  return shape.empty() ? ShapeRule{fixed_size(1)} : shape;
}

ChannelAxes channel_axes(const OpSpec& spec) { return family_of(spec.kind).channel_axes(spec); }
TensorRule rule_of(const OpSpec& spec, Role role) { return family_of(spec.kind).rule_of(spec, role); }

std::int64_t product(const Dims& shape, int first, int last) {
  std::int64_t result = 1;
  for (int axis = first; axis < std::min(last, shape.rank()); ++axis) {
    if (shape[axis] == kDynamic) continue;
    if (__builtin_mul_overflow(result, shape[axis], &result) || result > kMaxElements) result = kMaxElements + 1;
  }
  return result;
}

DType dtype_of(const OpSpec& spec, Role role) {
  switch (row_of(role).dtype) {
    case DTypeRule::op:
      return spec.dtype;
    case DTypeRule::result:
      return spec.quant ? spec.quant->dtype : spec.y_dtype.value_or(spec.dtype);
    case DTypeRule::param:
      return spec.param_dtype.value_or(spec.dtype);
    case DTypeRule::input_bias:
      return spec.input_bias_dtype.value_or(spec.dtype);
    case DTypeRule::residual:
      return spec.residual_dtype.value_or(spec.dtype);
    case DTypeRule::scale:
      if (spec.scale_layout() == ScaleLayout::packed_ue8m0) return DType::int32;
      return scale_format_of(spec.quant.value().mode).dtype;
    case DTypeRule::real:
      return spec.real_dtype();
    case DTypeRule::single:
      return DType::f32;
    case DTypeRule::table:
      return spec.rope.value().table_dtype.value_or(spec.dtype);
    case DTypeRule::own:
      return rule_of(spec, role).dtype;
    case DTypeRule::index:
      return DType::int64;
  }
  refuse_unnamed(row_of(role).dtype);
}

}  // namespace fusejit::detail
