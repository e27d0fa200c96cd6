// How an op of the row pipeline sees the axes of x.
#pragma once

#include <algorithm>
#include <utility>

#include "runtime/spec/operands.hpp"
#include "runtime/spec/shapes.hpp"

namespace fusejit::detail::rows {

inline bool has_norm(const OpSpec& spec) { return spec.kind != OpKind::activation && spec.kind != OpKind::add; }
inline bool is_centering(const OpSpec& spec) {
  return spec.kind == OpKind::layer_norm || spec.kind == OpKind::group_norm;
}

inline bool combines(const OpSpec& spec) { return spec.has(Role::expert_weights); }

// Whether the kernels are made for the sizes of the channel axes.
inline bool has_fixed_channels(const OpSpec& spec) {
  return has_norm(spec) || spec.gated || spec.quantizes_dynamically() || spec.has(Role::scale) || spec.rope ||
         combines(spec);
}

// The op that takes the combined rows as its x.
inline OpSpec after_combining(OpSpec spec) {
  spec.shape = combined_shape(spec, spec.shape);
  spec.tensors = spec.tensors - kCombining;
  spec.begin_axis = spec.axis = -1;
  spec.num_experts = spec.experts_per_token = 0;
  return spec;
}

// The full-size tensors of which this op takes only a value for each channel, or each sample and channel.
inline RoleSet per_channel(const OpSpec& spec) {
  const RoleSet operands = operands_that_are(spec, OperandKind::broadcast);
  return spec.residual_broadcast == ResidualBroadcast::none ? operands : operands | RoleSet{Role::residual};
}

// The operands that are smaller than x.
inline RoleSet small_operands(const OpSpec& spec) {
  return spec.tensors.among(kOperands) - operands_that_are(spec, OperandKind::full);
}

// The op's tensors whose own shapes say in which rows or samples they are the same.
inline RoleSet broadcasting(const OpSpec& spec) { return spec.tensors.among(kModulations) | small_operands(spec); }

// The axes [first, second) that are the channels.
inline std::pair<int, int> channels_of(const OpSpec& spec) {
  const int rank = spec.shape.rank();
  const auto from_front = [rank](int axis) { return axis < 0 ? axis + rank : axis; };
  if (spec.kind == OpKind::group_norm) {
    return spec.layout == Layout::channels_first ? std::pair{1, 2} : std::pair{rank - 1, rank};
  }
  if (spec.axis != -1) return {from_front(spec.axis), from_front(spec.axis) + 1};
  return {from_front(spec.begin_axis), rank};
}

// What a norm reduces to one statistic. An op without a norm has rows.
enum class UnitKind : std::uint8_t {
  row,     // all the axes from some axis on
  group,   // some channels of a sample, at every position
  column,  // all the channels of a sample at one position, which lie a stride apart
};

inline UnitKind unit_kind(const OpSpec& spec) {
  if (spec.kind == OpKind::group_norm) return UnitKind::group;
  const bool is_last = std::all_of(spec.shape.begin() + channels_of(spec).second, spec.shape.end(),
                                   [](std::int64_t size) { return size == 1; });
  return is_last ? UnitKind::row : UnitKind::column;
}

inline bool over_trailing_axes(const OpSpec& spec) { return unit_kind(spec) == UnitKind::row; }

inline bool over_last_axis(const OpSpec& spec) {
  return over_trailing_axes(spec) && channels_of(spec).first == spec.shape.rank() - 1;
}

// Whether the units are columns, and the spec gives the size of every axis after the normalized one.
inline bool has_fixed_lines(const OpSpec& spec) {
  return unit_kind(spec) == UnitKind::column &&
         std::count(spec.shape.begin() + channels_of(spec).second, spec.shape.end(), kDynamic) == 0;
}

// x seen as [outer, channels, spatial], or as [outer, spatial, channels] when `channels_last`. Weights go
// by channel. For an op over trailing axes, `outer` counts the rows and `channels` is their width.
struct Sizes {
  std::int64_t outer = 1;
  std::int64_t channels = 1;
  std::int64_t spatial = 1;
  bool channels_last = false;

  [[nodiscard]] std::int64_t elements() const { return outer * channels * spatial; }
};

// A spec's own shape serves too, with each dynamic size counted as 1.
inline Sizes sizes_of(const OpSpec& spec, const Dims& x_shape) {
  const auto [first, last] = channels_of(spec);
  if (spec.kind == OpKind::group_norm && last == x_shape.rank()) {
    return {product(x_shape, 0, 1), product(x_shape, first), product(x_shape, 1, first), true};
  }
  return {product(x_shape, 0, combines(spec) ? first - 1 : first), product(x_shape, first, last),
          product(x_shape, last)};
}

}  // namespace fusejit::detail::rows
