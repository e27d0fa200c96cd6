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
DType dtype_of(const OpSpec& spec, Role role) { return family_of(spec.kind).dtype_of(spec, role); }
TensorRule rule_of(const OpSpec& spec, Role role) { return family_of(spec.kind).rule_of(spec, role); }

Dims combined_shape(const OpSpec& spec, const Dims& x_shape) {
  if (!spec.has(Role::expert_weights)) return x_shape;
  Dims shape(std::span(x_shape.begin(), x_shape.rank() - 2));
  shape.push_back(x_shape[x_shape.rank() - 1]);
  return shape;
}

std::int64_t product(const Dims& shape, int first, int last) {
  std::int64_t result = 1;
  for (int axis = first; axis < std::min(last, shape.rank()); ++axis) {
    if (shape[axis] == kDynamic) continue;
    if (__builtin_mul_overflow(result, shape[axis], &result) || result > kMaxElements) result = kMaxElements + 1;
  }
  return result;
}

}  // namespace fusejit::detail
