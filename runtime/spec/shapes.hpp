// The dtype, shape and strides of each tensor of an op. They are data, so that a launch, a tool and PyTorch's symbolic
// sizes all go by one rule.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "runtime/spec/op_spec.hpp"

namespace fusejit::detail {

// The axes [first, last) of x, along which parameters vary.
struct ChannelAxes {
  int first;
  int last;
  bool trailing;  // x is rows of those axes, which may lie any distance apart
  bool fixed;     // the kernels are made for their sizes
};

// ceil(the product of x's axes [first, last) / over) * times, and with a `run`, times the elements that hold a value
// for each such run of x's last axis: ceil(floor(width / run) / runs_in_element).
struct SizeRule {
  int first = 0;
  int last = 0;
  std::int64_t times = 1;
  std::int64_t over = 1;
  std::int64_t run = 0;
  std::int64_t runs_in_element = 1;
};

using ShapeRule = std::vector<SizeRule>;

// A size that does not follow from x. kDynamic leaves it to the caller, as a cache's number of blocks is.
inline SizeRule fixed_size(std::int64_t size) { return {.times = size}; }

// x's axes [first, last), or one of size 1 if there are none.
ShapeRule axes_of_x(int first, int last);

// How a tensor's shape may differ from its rule's.
enum class Fit : std::uint8_t {
  exact,
  flattened,          // it may have one axis, or other axes of size 1
  broadcast,          // any axis but the channels' may be 1
  any_broadcast,      // any axis may be 1
  indices,            // it may leave out trailing axes of size 1, or have more of them
  broadcast_indices,  // likewise, and any axis may be 1
  tiles,              // any shape of that size, as matrix products take swizzled scales
};

struct TensorRule {
  Role role;
  DType dtype;  // int64 for an index, which may also be int32
  ShapeRule shape;
  Fit fit = Fit::exact;
  int strided_axes = 0;             // so many leading axes may have any strides, and the others are contiguous
  ShapeRule strides{};              // if the tensor must have these, and not be packed
  std::optional<Role> shaped_as{};  // an input, or an earlier tensor, whose shape this one must have
};

// These three ask the op's family.
ChannelAxes channel_axes(const OpSpec& spec);
TensorRule rule_of(const OpSpec& spec, Role role);
DType dtype_of(const OpSpec& spec, Role role);

// Saturates a little above kMaxElements, where no product can overflow. Dynamic sizes count as 1.
std::int64_t product(const Dims& shape, int first = 0, int last = Dims::kMaxRank);

// How many times as long x's last axis is as that of a full-size tensor.
inline int narrowing_of(const OpSpec& spec, Role role) {
  if (row_of(role).extent != Extent::as_y) return 1;
  return (spec.gated ? 2 : 1) * values_in_element(dtype_of(spec, role));
}

// x's shape without the axis that `expert_weights` sums over, if the op has that input.
Dims combined_shape(const OpSpec& spec, const Dims& x_shape);

// Of an op that quantizes dynamically.
inline std::int64_t scales_in_row(const OpSpec& spec) {
  return spec.scale_group() == 0 ? 1 : spec.width() / (spec.gated ? 2 : 1) / spec.scale_group();
}

// A Shape is like Dims, and its sizes add, multiply and divide.
template <class Shape>
auto size_by(const SizeRule& rule, const Shape& x_shape) {
  auto size = rule.first < rule.last ? x_shape[rule.first] : 1;
  for (int axis = rule.first + 1; axis < rule.last; ++axis) size = size * x_shape[axis];
  if (rule.over != 1) size = (size + (rule.over - 1)) / rule.over;
  if (rule.run == 0) return size * rule.times;
  const auto runs = *(x_shape.end() - 1) / rule.run;
  return size * rule.times * ((runs + (rule.runs_in_element - 1)) / rule.runs_in_element);
}

template <class Shape>
Shape sizes_by(const ShapeRule& rule, const Shape& x_shape) {
  Shape shape;
  for (const SizeRule& size : rule) shape.push_back(size_by(size, x_shape));
  return shape;
}

// For a tensor that broadcasts, the largest shape.
template <class Shape>
Shape shape_of(const OpSpec& spec, Role role, const Shape& x_shape) {
  return sizes_by(rule_of(spec, role).shape, x_shape);
}

// Empty for a packed tensor.
template <class Shape>
Shape strides_of(const OpSpec& spec, Role role, const Shape& x_shape) {
  return sizes_by(rule_of(spec, role).strides, x_shape);
}

}  // namespace fusejit::detail
