#include "runtime/dispatch/checks.hpp"

#include <algorithm>

#include "runtime/dispatch/overlap.hpp"
#include "runtime/spec/shapes.hpp"
#include "runtime/support/text.hpp"

namespace fusejit::detail {
namespace {

// Kernels compare indices, and step through a row of angles, in 32 bits.
constexpr std::int64_t kMaxIndexed = (std::int64_t{1} << 31) - 1;
constexpr std::int64_t kMaxAngleStride = std::int64_t{1} << 23;

// Whether axes [first, last) are laid out as in a packed tensor whose last axis has stride `unit`.
bool is_packed(const Tensor& tensor, int first, int last, std::int64_t unit = 1) {
  for (int axis = last - 1; tensor.strides.rank() != 0 && axis >= first; --axis) {
    if (tensor.shape[axis] != 1 && tensor.strides[axis] != unit) return false;
    unit *= tensor.shape[axis];
  }
  return true;
}

// Parameters and statistics may also come flattened, or with other axes of size 1.
bool holds_same_values(const Dims& shape, const Dims& wanted) {
  if (shape.rank() <= 1) return product(shape) == product(wanted);
  const auto squeezed = [](const Dims& dims) {
    Dims result;
    for (const std::int64_t size : dims) {
      if (size != 1) result.push_back(size);
    }
    return result;
  };
  return squeezed(shape) == squeezed(wanted);
}

bool broadcasts_to(const Dims& shape, const Dims& wanted, ChannelAxes channels) {
  if (shape.rank() != wanted.rank()) return false;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const bool may_be_one = axis < channels.first || axis >= channels.last;
    if (shape[axis] != wanted[axis] && !(may_be_one && shape[axis] == 1)) return false;
  }
  return true;
}

bool is_full_size(const OpSpec& spec, Role role) { return (kFullSize - spec.per_channel()).has(role); }

// Indices may leave out their trailing axes of size 1, or have more of them.
bool indexes(const Dims& shape, const Dims& wanted, bool may_broadcast) {
  for (int axis = 0; axis < std::max(shape.rank(), wanted.rank()); ++axis) {
    const std::int64_t size = axis < shape.rank() ? shape[axis] : 1;
    if (size != (axis < wanted.rank() ? wanted[axis] : 1) && !(may_broadcast && size == 1)) return false;
  }
  return true;
}

// Where `wanted` leaves a size to the caller, any will do.
bool matches(const Dims& shape, const Dims& wanted) {
  return std::ranges::equal(shape, wanted,
                            [](std::int64_t size, std::int64_t rule) { return size == rule || rule == kDynamic; });
}

bool has_chosen_sizes(const OpSpec& spec, Role role) {
  return kCaches.has(role) || (kAngles.has(role) && spec.has(Role::positions));
}

bool broadcasts(const OpSpec& spec, Role role) {
  return (kModulations | kAngles | RoleSet{Role::positions}).has(role) && !has_chosen_sizes(spec, role);
}

bool is_swizzled(const OpSpec& spec, Role role) {
  return role == Role::scale && spec.scale_layout() == ScaleLayout::swizzled;
}

bool shape_suits(const OpSpec& spec, Role role, const Dims& shape, const Dims& wanted, const Dims& x_shape) {
  if (std::ranges::any_of(shape, [](std::int64_t size) { return size < 0; })) return false;
  if (role == Role::positions || role == Role::slots) return indexes(shape, wanted, broadcasts(spec, role));
  if (broadcasts(spec, role)) return broadcasts_to(shape, wanted, channel_axes(spec));
  // Matrix products take swizzled scales in many shapes, none of which says where a scale lies.
  if (is_swizzled(spec, role)) return product(shape) == product(wanted);
  const bool exact_only = is_full_size(spec, role) || row_of(role).extent == Extent::as_k ||
                          has_chosen_sizes(spec, role) || strides_of(spec, role, x_shape).rank() != 0;
  return exact_only ? matches(shape, wanted) : holds_same_values(shape, wanted);
}

// Whether the leading axes of swizzled scales count x's `batches`, and the others make a matrix for each: one that is
// padded as a batched product takes it, or one of rows and columns.
bool reads_as_batches(const OpSpec& spec, const Dims& shape, std::int64_t batches, const Dims& batch_shape) {
  const std::int64_t columns = round_up(scales_in_row(spec), placement_of(ScaleLayout::swizzled).scales_in_word);
  for (int axis = 1; axis < shape.rank(); ++axis) {
    if (product(shape, 0, axis) != batches) continue;
    if (product(shape, axis) == product(scale_shape(spec, batch_shape))) return true;
    if (axis == shape.rank() - 2 && shape[axis + 1] == columns) return true;
  }
  return false;
}

// Swizzled scales are one matrix over all of x's rows. That is also a matrix for each batch only if the batches are
// whole tiles.
void check_swizzled_batches(const OpSpec& spec, const Dims& shape, const Dims& x_shape) {
  const int last_axis = x_shape.rank() - 1;
  const int tile_rows = placement_of(ScaleLayout::swizzled).row_multiple;
  for (int axis = 1; axis < last_axis; ++axis) {
    const std::int64_t batches = product(x_shape, 0, axis);
    const std::int64_t rows = product(x_shape, axis, last_axis);
    if (batches > 1 && rows % tile_rows != 0 && reads_as_batches(spec, shape, batches, {rows, x_shape[last_axis]})) {
      refuse_argument("scale",
                      "has shape {}, which reads as a matrix for each of the {} batches in x of shape {}; swizzled "
                      "scales are one matrix over all rows, so give them the shape {}, or pad each batch's {} rows to "
                      "a multiple of {}",
                      to_string(shape), batches, to_string(x_shape), to_string(scale_shape(spec, x_shape)), rows,
                      tile_rows);
    }
  }
}

void check_shape(const OpSpec& spec, Role role, const Tensor& tensor, const Dims& x_shape) {
  if (is_full_size(spec, role) && narrowing_of(spec, role) == 1 && tensor.shape == x_shape) return;
  const Dims wanted = shape_of(spec, role, x_shape);
  if (!shape_suits(spec, role, tensor.shape, wanted, x_shape)) {
    refuse_argument(name_of(role), "has shape {}; with x of shape {} it should be {}{}", to_string(tensor.shape),
                    to_string(x_shape), to_string(wanted),
                    broadcasts(spec, role) ? ", or 1 on any leading axis"
                                           : (has_chosen_sizes(spec, role) ? ", where -1 is any size" : ""));
  }
  if (is_swizzled(spec, role)) check_swizzled_batches(spec, tensor.shape, x_shape);
  if (has_chosen_sizes(spec, role) &&
      (product(tensor.shape, 0, kCaches.has(role) ? 2 : 1) > kMaxIndexed || product(tensor.shape) > kMaxElements)) {
    refuse_argument(name_of(role), "has shape {}; the limits are 2^31 - 1 positions or slots, and 2^48 elements",
                    to_string(tensor.shape));
  }
}

// For a tensor that is not packed, or that must not be.
void check_strides(const OpSpec& spec, Role role, const Tensor& tensor, const Dims& x_shape) {
  const int rank = tensor.shape.rank();
  const auto refuse = [&](std::string_view rule) {
    refuse_argument(name_of(role), "has shape {} and {}; {}", to_string(tensor.shape),
                    tensor.strides.rank() == 0 ? "no strides" : "strides " + to_string(tensor.strides), rule);
  };
  if (const Dims wanted = strides_of(spec, role, x_shape); wanted.rank() != 0) {
    for (int axis = 0; axis < rank; ++axis) {
      if (tensor.shape[axis] != 1 && stride_of(tensor, axis) != wanted[axis]) {
        refuse(fmt::format("{} scales have strides {}", name_of(spec.scale_layout()), to_string(wanted)));
      }
    }
  } else if (kAngles.has(role)) {
    if (tensor.shape[rank - 1] > 1 && tensor.strides[rank - 1] > kMaxAngleStride) {
      refuse("the last should be at most 2^23");
    }
  } else if (role == Role::positions || role == Role::slots) {
    return;
  } else if (has_strided_rows(spec, role)) {
    const int first = kCaches.has(role) ? rank - 1 : channel_axes(spec).first;
    if (!is_packed(tensor, first, rank)) refuse(fmt::format("it should be contiguous from axis {} on", first));
    if (kOutputs.has(role) && overlaps_itself(tensor)) refuse("its rows overlap, which an output's should not");
  } else if (!kModulations.has(role) || !is_packed(tensor, 1, rank)) {
    refuse("it should be contiguous");
  }
}

Span span_of(const OpSpec& spec, Role role, const Tensor& tensor, const Dims& x_shape, RoleSet& strided) {
  const int rank = tensor.shape.rank();
  if (tensor.strides.rank() != 0 && tensor.strides.rank() != rank) {
    refuse_argument(name_of(role), "has {} strides; it should have none, or one for each of its {} axes",
                    tensor.strides.rank(), rank);
  }
  std::int64_t extent = product(tensor.shape);
  if (extent == 0) return {0, 0};

  const auto size = static_cast<std::int64_t>(size_of(tensor.dtype));
  const auto begin = reinterpret_cast<std::uintptr_t>(tensor.data);
  if (begin == 0) refuse_argument(name_of(role), "is a null pointer; it should point to device memory");
  if ((begin & (size - 1)) != 0) {
    refuse_argument(name_of(role), "is at {}; it should be aligned to its {}-byte elements", tensor.data, size);
  }
  const bool packed = is_packed(tensor, 0, rank);
  if (!packed) {
    extent = 1;
    for (int axis = 0; axis < rank; ++axis) {
      if (tensor.shape[axis] == 1) continue;
      if (tensor.strides[axis] < 0 || tensor.strides[axis] > kMaxElements / tensor.shape[axis]) {
        refuse_argument(name_of(role), "has strides {}; they should not be negative, nor span over 2^48 elements",
                        to_string(tensor.strides));
      }
      extent += (tensor.shape[axis] - 1) * tensor.strides[axis];
    }
  }
  if (!packed || strides_of(spec, role, x_shape).rank() != 0) {
    check_strides(spec, role, tensor, x_shape);
  }
  strided.add(role, !packed);
  return {begin, begin + extent * size};
}

[[gnu::noinline]] void name_wrong_tensor(const OpSpec& spec, const LaunchArgs& args) {
  for (const Role role : RoleSet::all()) {
    const bool given = tensor_of(args, role).data != nullptr || tensor_of(args, role).shape.rank() != 0;
    if (given == spec.has(role)) continue;
    refuse_argument(name_of(role), "{}",
                    given ? "was given; the op was made without it" : "is missing; the op was made with it");
  }
}

[[gnu::noinline]] std::int64_t computed_count(const OpSpec& spec, Role role, const Dims& shape, const Dims& x_shape) {
  return shape == shape_of(spec, role, x_shape) && strides_of(spec, role, x_shape).rank() == 0 ? product(shape) : 0;
}

// The elements of a tensor that is just what its rule says, packed and at a valid address. Otherwise 0.
std::int64_t usual_count(const OpSpec& spec, const TensorRule& rule, const Tensor& tensor, const Dims& x_shape,
                         std::int64_t x_count) {
  const auto address = reinterpret_cast<std::uintptr_t>(tensor.data);
  if (tensor.dtype != rule.dtype || tensor.strides.rank() != 0 || address == 0 ||
      (address & (rule.element_bytes - 1)) != 0) {
    return 0;
  }
  if (rule.shape == TensorRule::Shape::as_x) return tensor.shape == x_shape ? x_count : 0;
  if (rule.shape == TensorRule::Shape::chosen) return 0;
  if (rule.shape == TensorRule::Shape::fixed) return tensor.shape == rule.fixed_shape ? rule.fixed_count : 0;
  return computed_count(spec, rule.role, tensor.shape, x_shape);
}

// Kept out of line, since a launch is bound by the instruction cache, which the driver's call empties.
[[gnu::noinline]] Span check_unusual(const OpSpec& spec, const LaunchArgs& args, Role role, RoleSet& strided) {
  if (tensor_of(args, role).data == nullptr) name_wrong_tensor(spec, args);
  check_type(spec, role, tensor_of(args, role), args.x.shape);
  return span_of(spec, role, tensor_of(args, role), args.x.shape, strided);
}

}  // namespace

bool has_strided_rows(const OpSpec& spec, Role role) {
  return over_trailing_axes(spec) &&
         ((kFullSize | kModulations | kCaches).has(role) || row_of(role).extent == Extent::as_k);
}

std::vector<TensorRule> rules_of(const OpSpec& spec) {
  using Shape = TensorRule::Shape;
  std::vector<TensorRule> rules;
  for (const Role role : spec.tensors) {
    const DType dtype = dtype_of(spec, role);
    const Dims shape = shape_of(spec, role, spec.shape);
    Shape kind = is_full_size(spec, role) && narrowing_of(spec, role) == 1 ? Shape::as_x : Shape::computed;
    if (std::ranges::count(shape, kDynamic) == 0 && row_of(role).extent != Extent::scales) kind = Shape::fixed;
    if (has_chosen_sizes(spec, role)) kind = Shape::chosen;
    rules.push_back({role, dtype, kind, static_cast<std::uint8_t>(size_of(dtype)), product(shape), shape});
  }
  return rules;
}

std::int64_t stride_of(const Tensor& tensor, int axis) {
  return tensor.strides.rank() != 0 ? tensor.strides[axis] : product(tensor.shape, axis + 1);
}

std::int64_t check_x_shape(const OpSpec& spec, const Dims& shape) {
  bool fits = shape.rank() == spec.shape.rank();
  bool too_large = false;
  std::int64_t elements = 1;
  std::int64_t bound = 1;  // with each empty axis counted as 1
  for (int axis = 0; fits && axis < shape.rank(); ++axis) {
    const std::int64_t size = shape[axis];
    fits = size >= 0 && (size == spec.shape[axis] || spec.shape[axis] == kDynamic);
    too_large |= __builtin_mul_overflow(bound, std::max<std::int64_t>(size, 1), &bound) || bound > kMaxElements;
    elements = size == 0 || elements == 0 ? 0 : bound;
  }
  if (!fits) refuse_argument("x", "has shape {}; the op was made for {}", to_string(shape), to_string(spec.shape));
  if (too_large) refuse_argument("x", "has shape {}; the limit is 2^48 elements", to_string(shape));
  return elements;
}

void check_type(const OpSpec& spec, Role role, const Tensor& tensor, const Dims& x_shape) {
  if (kIndices.has(role)) {
    if (tensor.dtype != DType::int32 && tensor.dtype != DType::int64) {
      refuse_argument(name_of(role), "is {}; it should be int32 or int64", name_of(tensor.dtype));
    }
  } else if (const DType wanted = dtype_of(spec, role); tensor.dtype != wanted) {
    refuse_argument(name_of(role), "is {}; the op was made for {}", name_of(tensor.dtype), name_of(wanted));
  }
  check_shape(spec, role, tensor, x_shape);
}

[[gnu::noinline]] void check_indexed_alike(const OpSpec& spec, const LaunchArgs& args) {
  for (const auto& [first, second] : {std::pair{Role::cos, Role::sin}, {Role::k_cache, Role::v_cache}}) {
    const Dims& wanted = tensor_of(args, first).shape;
    const Dims& shape = tensor_of(args, second).shape;
    if (spec.has(first) && spec.has(second) && has_chosen_sizes(spec, first) && shape != wanted) {
      refuse_argument(name_of(second), "has shape {}; it should be {}, as {} is", to_string(shape), to_string(wanted),
                      name_of(first));
    }
  }
}

void check_presence(const OpSpec& spec, const LaunchArgs& args) {
  std::uintptr_t traces = 0;
  for (const Role role : RoleSet::all() - spec.tensors) {
    const Tensor& tensor = tensor_of(args, role);
    traces |= reinterpret_cast<std::uintptr_t>(tensor.data) | static_cast<unsigned>(tensor.shape.rank());
  }
  if (traces != 0 || args.x.data == nullptr) name_wrong_tensor(spec, args);
}

Spans check_layout(const OpSpec& spec, std::span<const TensorRule> rules, const LaunchArgs& args) {
  const std::int64_t x_count = check_x_shape(spec, args.x.shape);
  Spans spans;
  for (const TensorRule& rule : rules) {
    const Tensor& tensor = tensor_of(args, rule.role);
    const auto begin = reinterpret_cast<std::uintptr_t>(tensor.data);
    const std::int64_t count = usual_count(spec, rule, tensor, args.x.shape, x_count);
    spans.of_role[index_of(rule.role)] = count != 0 ? Span{begin, begin + count * rule.element_bytes}
                                                    : check_unusual(spec, args, rule.role, spans.strided);
  }
  if (spec.tensors.among(kIndices).any()) check_indexed_alike(spec, args);
  return spans;
}

}  // namespace fusejit::detail
