// The dtype and shape of each tensor of an op, given the shape of x.
#pragma once

#include <cstdint>

#include "runtime/spec/op_spec.hpp"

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

// Whether the units are columns, and the spec gives the size of every axis after the normalized one.
bool has_fixed_lines(const OpSpec& spec);

// A spec's own shape serves too, with each dynamic size counted as 1.
Sizes sizes_of(const OpSpec& spec, const Dims& x_shape);

// Saturates a little above kMaxElements, where no product can overflow. Dynamic sizes count as 1.
std::int64_t product(const Dims& shape, int first = 0, int last = Dims::kMaxRank);

DType dtype_of(const OpSpec& spec, Role role);

// The next two are templates so that PyTorch's symbolic sizes go through the same rules. A Shape is like Dims, and its
// sizes add, multiply and divide.

// For a modulation, it is the largest shape: each axis outside the channels may also be 1.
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
      if (spec.gated) shape[last_axis] = shape[last_axis] / 2;
      return shape;
    case Extent::channels:
      return axes(first, last);
    case Extent::broadcast:
      for (int axis = 1; grouped && axis <= last_axis; ++axis) {
        if (axis != first) shape[axis] = 1;
      }
      return shape;
    case Extent::one:
      return {1};
    case Extent::scales:
      shape[last_axis] = 1;
      if (spec.scales_each(ScaleSpan::group)) {
        shape[last_axis] = shape_of(spec, Role::y, x_shape)[last_axis] / spec.quant->group_size;
      }
      return shape;
    case Extent::units:
      return grouped ? Shape{x_shape[0], spec.groups} : axes(0, first);
    case Extent::reduced:
      shape[first] = 1;
      return shape;
  }
  refuse_unnamed(row_of(role).extent);
}

// Empty for a packed tensor, which is every one but column-major scales.
template <class Shape>
Shape strides_of(const OpSpec& spec, Role role, const Shape& x_shape) {
  if (row_of(role).extent != Extent::scales) return {};
  const auto [rows_adjacent, multiple] = placement_of(spec.quant.value().scale_layout);
  if (!rows_adjacent) return {};
  const int last_axis = x_shape.rank() - 1;
  Shape strides = x_shape;
  auto& rows = strides[last_axis] = 1;
  for (int axis = last_axis - 1; axis >= 0; --axis) {
    strides[axis] = rows;
    rows = rows * x_shape[axis];
  }
  rows = (rows + (multiple - 1)) / multiple * multiple;
  return strides;
}

}  // namespace fusejit::detail
