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

// Whether the channels are all the axes from some axis on, so that a row of them is one unit of work.
bool over_trailing_axes(const OpSpec& spec);

// Whether the op is an L2 norm whose spec gives the size of every axis after the normalized one.
bool has_fixed_lines(const OpSpec& spec);

// A spec's own shape serves too, with each dynamic size counted as 1.
Sizes sizes_of(const OpSpec& spec, const Dims& x_shape);

// Saturates a little above kMaxElements, where no product can overflow. Dynamic sizes count as 1.
std::int64_t product(const Dims& shape, int first = 0, int last = Dims::kMaxRank);

DType dtype_of(const OpSpec& spec, Role role);

// For a modulation, the largest shape: each axis outside the channels may also be 1.
Dims shape_of(const OpSpec& spec, Role role, const Dims& x_shape);

// Empty for every tensor but column-major scales.
Dims strides_of(const OpSpec& spec, Role role, const Dims& x_shape);

}  // namespace fusejit::detail
