#include "runtime/spec/shapes.hpp"

#include <algorithm>

#include "runtime/support/integers.hpp"

namespace fusejit::detail {
namespace {

Dims slice(const Dims& shape, int first, int last) {
  return first == last ? Dims{1} : Dims(std::span(shape.begin() + first, shape.begin() + last));
}

// As product() does.
void multiply(std::int64_t& result, std::int64_t size) {
  if (size == kDynamic) return;
  if (__builtin_mul_overflow(result, size, &result) || result > kMaxElements) result = kMaxElements + 1;
}

Dims with_size(Dims shape, int axis, std::int64_t size) {
  shape[axis] = size;
  return shape;
}

Dims output_shape(const OpSpec& spec, const Dims& x_shape) {
  const int last = x_shape.rank() - 1;
  return spec.gated ? with_size(x_shape, last, x_shape[last] / 2) : x_shape;
}

}  // namespace

ChannelAxes channel_axes(const OpSpec& spec) {
  const int rank = spec.shape.rank();
  const auto from_front = [rank](int axis) { return axis < 0 ? axis + rank : axis; };
  if (spec.kind == OpKind::group_norm) {
    return spec.layout == Layout::channels_first ? ChannelAxes{1, 2} : ChannelAxes{rank - 1, rank};
  }
  if (spec.kind == OpKind::l2_norm) return {from_front(spec.axis), from_front(spec.axis) + 1};
  return {from_front(spec.begin_axis), rank};
}

bool over_trailing_axes(const OpSpec& spec) {
  if (spec.kind != OpKind::l2_norm) return spec.kind != OpKind::group_norm;
  return std::all_of(spec.shape.begin() + channel_axes(spec).last, spec.shape.end(),
                     [](std::int64_t size) { return size == 1; });
}

bool has_fixed_lines(const OpSpec& spec) {
  return spec.kind == OpKind::l2_norm &&
         std::count(spec.shape.begin() + channel_axes(spec).last, spec.shape.end(), kDynamic) == 0;
}

std::int64_t product(const Dims& shape, int first, int last) {
  std::int64_t result = 1;
  for (int axis = first; axis < std::min(last, shape.rank()); ++axis) multiply(result, shape[axis]);
  return result;
}

Sizes sizes_of(const OpSpec& spec, const Dims& x_shape) {
  const auto [first, last] = channel_axes(spec);
  Sizes sizes{.channels_last = spec.kind == OpKind::group_norm && last == x_shape.rank()};
  const int leading = sizes.channels_last ? 1 : first;
  for (int axis = 0; axis < x_shape.rank(); ++axis) {
    multiply(axis < leading ? sizes.outer : (axis >= first && axis < last ? sizes.channels : sizes.spatial),
             x_shape[axis]);
  }
  return sizes;
}

DType dtype_of(const OpSpec& spec, Role role) {
  switch (role) {
    case Role::y:
      return spec.quant ? spec.quant->dtype : spec.dtype;
    case Role::weight:
    case Role::bias:
      return spec.param_dtype.value_or(spec.dtype);
    case Role::residual:
    case Role::residual_out:
      return spec.residual_dtype.value_or(spec.dtype);
    case Role::static_scale:
    case Role::amax_limit:
    case Role::scale:
      return DType::f32;
    case Role::mean:
    case Role::variance:
    case Role::rstd:
      return spec.real_dtype();
    default:
      return spec.dtype;
  }
}

Dims shape_of(const OpSpec& spec, Role role, const Dims& x_shape) {
  const auto [first, last] = channel_axes(spec);
  const int last_axis = x_shape.rank() - 1;
  const bool grouped = spec.kind == OpKind::group_norm;
  switch (role) {
    case Role::x:
    case Role::residual_out:
      return x_shape;
    case Role::y:
    case Role::y_unquantized:
      return output_shape(spec, x_shape);
    case Role::weight:
    case Role::bias:
    case Role::input_bias:
      return slice(x_shape, first, last);
    case Role::residual:
      if (spec.residual_broadcast == ResidualBroadcast::none) return x_shape;
      if (spec.residual_broadcast == ResidualBroadcast::channel) return {x_shape[first]};
      return {x_shape[0], x_shape[first]};
    case Role::x_gate:
    case Role::mod_scale:
    case Role::mod_shift: {
      Dims shape = x_shape;
      for (int axis = 1; grouped && axis <= last_axis; ++axis) shape[axis] = axis == first ? shape[axis] : 1;
      return shape;
    }
    case Role::scale: {
      const int group_size = spec.quant ? spec.quant->group_size : 0;
      return with_size(x_shape, last_axis, group_size > 0 ? output_shape(spec, x_shape)[last_axis] / group_size : 1);
    }
    case Role::mean:
    case Role::variance:
    case Role::rstd:
      return grouped ? Dims{x_shape[0], spec.groups} : slice(x_shape, 0, first);
    case Role::norm:
      return with_size(x_shape, first, 1);
    default:
      return {1};
  }
}

Dims strides_of(const OpSpec& spec, Role role, const Dims& x_shape) {
  if (role != Role::scale || !spec.quant || spec.quant->scale_layout != ScaleLayout::column_major) return {};
  const int last_axis = x_shape.rank() - 1;
  Dims strides;
  for (int axis = 0; axis < last_axis; ++axis) strides.push_back(product(x_shape, axis + 1, last_axis));
  strides.push_back(round_up(product(x_shape, 0, last_axis), 4));
  return strides;
}

}  // namespace fusejit::detail
