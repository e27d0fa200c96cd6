// The dtype and shape of each tensor of an op, given the shape of x.
#pragma once

#include <cstdint>

#include "runtime/spec/op_spec.hpp"
#include "runtime/spec/rope.hpp"
#include "runtime/support/integers.hpp"

namespace fusejit::detail {

// x seen as [outer, channels, spatial], or as [outer, spatial, channels] when `channels_last`. Weights go
// by channel. For an op over trailing axes, `outer` counts the rows and `channels` is their width.
struct Sizes {
  std::int64_t outer = 1;
  std::int64_t channels = 1;
  std::int64_t spatial = 1;
  bool channels_last = false;

  [[nodiscard]] std::int64_t elements() const { return outer * channels * spatial; }
};

// The axes [first, last) that are the channels.
struct ChannelAxes {
  int first;
  int last;
};

ChannelAxes channel_axes(const OpSpec& spec);

// What a norm reduces to one statistic. An op without a norm has rows.
enum class UnitKind : std::uint8_t {
  row,     // all the axes from some axis on
  group,   // some channels of a sample, at every position
  column,  // all the channels of a sample at one position, which lie a stride apart
};

UnitKind unit_kind(const OpSpec& spec);

inline bool over_trailing_axes(const OpSpec& spec) { return unit_kind(spec) == UnitKind::row; }

inline bool over_last_axis(const OpSpec& spec) {
  return over_trailing_axes(spec) && channel_axes(spec).first == spec.shape.rank() - 1;
}

// Whether the units are columns, and the spec gives the size of every axis after the normalized one.
bool has_fixed_lines(const OpSpec& spec);

// A spec's own shape serves too, with each dynamic size counted as 1.
Sizes sizes_of(const OpSpec& spec, const Dims& x_shape);

// Saturates a little above kMaxElements, where no product can overflow. Dynamic sizes count as 1.
std::int64_t product(const Dims& shape, int first = 0, int last = Dims::kMaxRank);

// For an index, which may also be int32, it is int64.
DType dtype_of(const OpSpec& spec, Role role);

// How many times as long x's last axis is as that of a full-size tensor.
inline int narrowing_of(const OpSpec& spec, Role role) {
  if (row_of(role).extent != Extent::as_y) return 1;
  return (spec.gated ? 2 : 1) * values_in_element(dtype_of(spec, role));
}

// Of an op that quantizes dynamically.
inline std::int64_t scales_in_row(const OpSpec& spec) {
  if (spec.scale_group() == 0) return 1;
  return spec.shape[spec.shape.rank() - 1] / (spec.gated ? 2 : 1) / spec.scale_group();
}

// The rest are templates so that PyTorch's symbolic sizes go through the same rules. A Shape is like Dims, and its
// sizes add, multiply and divide.

template <class Shape>
Shape scale_shape(const OpSpec& spec, const Shape& x_shape) {
  const int last_axis = x_shape.rank() - 1;
  const ScalePlacement placement = placement_of(spec.scale_layout());
  const std::int64_t words = divide_up(scales_in_row(spec), placement.scales_in_word);
  Shape shape = x_shape;
  shape[last_axis] = words;
  if (spec.scale_layout() != ScaleLayout::swizzled) return shape;

  Shape flat{1};
  auto& size = flat[0];
  for (int axis = 0; axis < last_axis; ++axis) size = size * x_shape[axis];
  size = (size + (placement.row_multiple - 1)) / placement.row_multiple *
         (placement.row_multiple * words * placement.scales_in_word);
  return flat;
}

// For a tensor that broadcasts, it is the largest shape: each leading axis may also be 1. A size that the caller
// chooses, such as a cache's number of blocks, is kDynamic.
template <class Shape>
Shape shape_of(const OpSpec& spec, Role role, const Shape& x_shape) {
  const auto [first, last] = channel_axes(spec);
  const int last_axis = x_shape.rank() - 1;
  const bool grouped = spec.kind == OpKind::group_norm;
  const auto axes = [&](int from, int to) {
    Shape part;
    for (int axis = from; axis < to; ++axis) part.push_back(x_shape[axis]);
    return from == to ? Shape{1} : part;
  };
  Shape shape = x_shape;
  switch (row_of(role).extent) {
    case Extent::as_x:
      if (!spec.per_channel().has(role)) return shape;
      if (spec.residual_broadcast == ResidualBroadcast::channel) return axes(first, last);
      return {x_shape[0], x_shape[first]};
    case Extent::as_y:
      if (narrowing_of(spec, role) > 1) shape[last_axis] = shape[last_axis] / narrowing_of(spec, role);
      return shape;
    case Extent::channels:
      return axes(spec.per_head_params ? first - 1 : first, last);
    case Extent::broadcast:
      for (int axis = 1; grouped && axis <= last_axis; ++axis) {
        if (axis != first) shape[axis] = 1;
      }
      return shape;
    case Extent::one:
      return {1};
    case Extent::scales:
      return scale_shape(spec, x_shape);
    case Extent::units:
      if (grouped) return {x_shape[0], spec.groups};
      if (over_trailing_axes(spec)) return axes(0, first);
      shape = Shape{};
      for (int axis = 0; axis <= last_axis; ++axis) {
        if (axis != first) shape.push_back(x_shape[axis]);
      }
      return shape;
    case Extent::reduced:
      shape[first] = 1;
      return shape;
    case Extent::counts:
      return axes(0, 1);
    case Extent::angles:
      if (spec.has(Role::positions)) return {kDynamic, rotation_of(spec).dims / 2};
      if (spec.kind == OpKind::qkv) shape[last_axis - 1] = 1;
      shape[last_axis] = rotation_of(spec).dims / 2;
      return shape;
    case Extent::row_index:
      return axes(0, spec.kind == OpKind::qkv ? last_axis - 1 : last_axis);
    case Extent::as_k:
      shape[last_axis - 1] = spec.kv_heads;
      return shape;
    case Extent::k_channels:
      return spec.per_head_params ? Shape{spec.kv_heads, x_shape[last_axis]} : axes(first, last);
    case Extent::token_index:
      return axes(0, last_axis - 1);
    case Extent::pages:
      return {kDynamic, kDynamic, spec.kv_heads, x_shape[last_axis]};
  }
  refuse_unnamed(row_of(role).extent);
}

// Empty for a packed tensor, which is every one but scales whose rows are adjacent.
template <class Shape>
Shape strides_of(const OpSpec& spec, Role role, const Shape& x_shape) {
  if (row_of(role).extent != Extent::scales) return {};
  const auto [rows_adjacent, multiple, has_slabs, scales_in_word] = placement_of(spec.scale_layout());
  if (!rows_adjacent) return {};
  const int last_axis = x_shape.rank() - 1;
  const int first_row_axis = has_slabs && x_shape.rank() == 3 ? 1 : 0;
  Shape strides = x_shape;
  auto& rows = strides[last_axis] = 1;
  for (int axis = last_axis - 1; axis >= first_row_axis; --axis) {
    strides[axis] = rows;
    rows = rows * x_shape[axis];
  }
  rows = (rows + (multiple - 1)) / multiple * multiple;
  if (first_row_axis == 1) strides[0] = rows * divide_up(scales_in_row(spec), scales_in_word);
  return strides;
}

}  // namespace fusejit::detail
