#include "runtime/spec/shapes.hpp"

#include <algorithm>

namespace fusejit::detail {
namespace {

// As product() does.
void multiply(std::int64_t& result, std::int64_t size) {
  if (size == kDynamic) return;
  if (__builtin_mul_overflow(result, size, &result) || result > kMaxElements) result = kMaxElements + 1;
}

}  // namespace

ChannelAxes channel_axes(const OpSpec& spec) {
  const int rank = spec.shape.rank();
  const auto from_front = [rank](int axis) { return axis < 0 ? axis + rank : axis; };
  if (spec.kind == OpKind::group_norm) {
    return spec.layout == Layout::channels_first ? ChannelAxes{1, 2} : ChannelAxes{rank - 1, rank};
  }
  if (spec.axis != -1) return {from_front(spec.axis), from_front(spec.axis) + 1};
  return {from_front(spec.begin_axis), rank};
}

UnitKind unit_kind(const OpSpec& spec) {
  if (spec.kind == OpKind::group_norm) return UnitKind::group;
  const bool is_last = std::all_of(spec.shape.begin() + channel_axes(spec).last, spec.shape.end(),
                                   [](std::int64_t size) { return size == 1; });
  return is_last ? UnitKind::row : UnitKind::column;
}

bool has_fixed_lines(const OpSpec& spec) {
  return unit_kind(spec) == UnitKind::column &&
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
    case DTypeRule::cache:
      return spec.cache_dtype.value_or(spec.dtype);
    case DTypeRule::index:
      return DType::int64;
  }
  refuse_unnamed(row_of(role).dtype);
}

}  // namespace fusejit::detail
