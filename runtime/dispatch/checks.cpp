#include "runtime/dispatch/checks.hpp"

#include <algorithm>

#include "runtime/dispatch/overlap.hpp"
#include "runtime/ops/family.hpp"
#include "runtime/support/integers.hpp"
#include "runtime/support/text.hpp"

namespace fusejit::detail {
namespace {

// Kernels compare indices, and step through a row of angles, in 32 bits.
constexpr std::int64_t kMaxIndexed = (std::int64_t{1} << 31) - 1;
constexpr std::int64_t kMaxAngleStride = std::int64_t{1} << 23;

constexpr ScalePlacement kSwizzled = placement_of(ScaleLayout::swizzled);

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

// Indices may leave out their trailing axes of size 1, or have more of them.
bool indexes(const Dims& shape, const Dims& wanted, bool may_broadcast) {
  for (int axis = 0; axis < std::max(shape.rank(), wanted.rank()); ++axis) {
    const std::int64_t size = axis < shape.rank() ? shape[axis] : 1;
    if (size != (axis < wanted.rank() ? wanted[axis] : 1) && !(may_broadcast && size == 1)) return false;
  }
  return true;
}

// Where `wanted` leaves a size to the caller, any will do.
bool matches(const Dims& shape, const Dims& wanted, bool may_broadcast) {
  return std::ranges::equal(shape, wanted, [=](std::int64_t size, std::int64_t rule) {
    return size == rule || rule == kDynamic || (may_broadcast && size == 1);
  });
}

bool shape_suits(const OpSpec& spec, Fit fit, const Dims& shape, const Dims& wanted) {
  if (std::ranges::any_of(shape, [](std::int64_t size) { return size < 0; })) return false;
  switch (fit) {
    case Fit::exact:
    case Fit::any_broadcast:
      return matches(shape, wanted, fit == Fit::any_broadcast);
    case Fit::flattened:
      return holds_same_values(shape, wanted);
    case Fit::broadcast:
      return broadcasts_to(shape, wanted, channel_axes(spec));
    case Fit::indices:
    case Fit::broadcast_indices:
      return indexes(shape, wanted, fit == Fit::broadcast_indices);
    case Fit::tiles:
      return product(shape) == product(wanted);
  }
  refuse_unnamed(fit);
}

// Whether the leading axes of swizzled scales count x's `batches`, and the others make a matrix for each: one that is
// padded as a batched product takes it, or one of rows and columns.
bool reads_as_batches(const OpSpec& spec, const Dims& shape, std::int64_t batches, std::int64_t rows) {
  const std::int64_t columns = round_up(scales_in_row(spec), kSwizzled.scales_in_word);
  for (int axis = 1; axis < shape.rank(); ++axis) {
    if (product(shape, 0, axis) != batches) continue;
    if (product(shape, axis) == round_up(rows, kSwizzled.row_multiple) * columns) return true;
    if (axis == shape.rank() - 2 && shape[axis + 1] == columns) return true;
  }
  return false;
}

// Swizzled scales are one matrix over all of x's rows. That is also a matrix for each batch only if the batches are
// whole tiles.
void check_swizzled_batches(const OpSpec& spec, const Dims& shape, const Dims& wanted, const Dims& x_shape) {
  const int last_axis = x_shape.rank() - 1;
  const int tile_rows = kSwizzled.row_multiple;
  for (int axis = 1; axis < last_axis; ++axis) {
    const std::int64_t batches = product(x_shape, 0, axis);
    const std::int64_t rows = product(x_shape, axis, last_axis);
    if (batches > 1 && rows % tile_rows != 0 && reads_as_batches(spec, shape, batches, rows)) {
      refuse_argument("scale",
                      "has shape {}, which reads as a matrix for each of the {} batches in x of shape {}; swizzled "
                      "scales are one matrix over all rows, so give them the shape {}, or pad each batch's {} rows to "
                      "a multiple of {}",
                      to_string(shape), batches, to_string(x_shape), to_string(wanted), rows, tile_rows);
    }
  }
}

void check_shape(const OpSpec& spec, const TensorRule& rule, const Dims& shape, const Dims& x_shape) {
  const Dims wanted = sizes_by(rule.shape, x_shape);
  const bool has_chosen_axes = std::ranges::count(wanted, kDynamic) != 0;
  if (!shape_suits(spec, rule.fit, shape, wanted)) {
    const bool broadcasts = rule.fit == Fit::broadcast || rule.fit == Fit::broadcast_indices;
    refuse_argument(
        name_of(rule.role), "has shape {}; with x of shape {} it should be {}{}{}", to_string(shape),
        to_string(x_shape), to_string(wanted),
        broadcasts ? ", or 1 on any leading axis" : (rule.fit == Fit::any_broadcast ? ", or 1 on any axis" : ""),
        has_chosen_axes ? ", where -1 is any size" : "");
  }
  if (rule.role == Role::scale && rule.fit == Fit::tiles) check_swizzled_batches(spec, shape, wanted, x_shape);
  if (!has_chosen_axes) return;
  Dims chosen;
  for (int axis = 0; axis < wanted.rank(); ++axis) chosen.push_back(wanted[axis] == kDynamic ? shape[axis] : 1);
  if (product(chosen) > kMaxIndexed || product(shape) > kMaxElements) {
    refuse_argument(name_of(rule.role), "has shape {}; the limits are 2^31 - 1 positions or slots, and 2^48 elements",
                    to_string(shape));
  }
}

// For a tensor that is not packed, or that must not be.
void check_strides(const OpSpec& spec, const TensorRule& rule, const Tensor& tensor, const Dims& x_shape) {
  const int rank = tensor.shape.rank();
  const auto refuse = [&](std::string_view reason) {
    refuse_argument(name_of(rule.role), "has shape {} and {}; {}", to_string(tensor.shape),
                    tensor.strides.rank() == 0 ? "no strides" : "strides " + to_string(tensor.strides), reason);
  };
  if (!rule.strides.empty()) {
    const Dims wanted = sizes_by(rule.strides, x_shape);
    for (int axis = 0; axis < rank; ++axis) {
      if (tensor.shape[axis] != 1 && stride_of(tensor, axis) != wanted[axis]) {
        refuse(fmt::format("{} scales have strides {}", name_of(spec.scale_layout()), to_string(wanted)));
      }
    }
    return;
  }
  if (const int first = rule.strided_axes; !is_packed(tensor, first, rank)) {
    refuse(first == 0 ? "it should be contiguous" : fmt::format("it should be contiguous from axis {} on", first));
  }
  if (kOutputs.has(rule.role) && overlaps_itself(tensor)) refuse("its rows overlap, which an output's should not");
  if (kAngles.has(rule.role) && tensor.shape[rank - 1] > 1 && tensor.strides[rank - 1] > kMaxAngleStride) {
    refuse("the last should be at most 2^23");
  }
}

// Kept out of line, since a launch is bound by the instruction cache, which the driver's call empties.
[[gnu::noinline]] Span check_unusual(const OpSpec& spec, const TensorRule& rule, const OperandList& operands,
                                     RoleSet& strided) {
  check_type(spec, rule, operands);
  const Role role = rule.role;
  const Tensor& tensor = operands[role];
  const int rank = tensor.shape.rank();
  if (tensor.strides.rank() != 0 && tensor.strides.rank() != rank) {
    refuse_argument(name_of(role), "has {} strides; it should have none, or one for each of its {} axes",
                    tensor.strides.rank(), rank);
  }
  std::int64_t extent = product(tensor.shape);
  if (extent == 0) return {0, 0};

  const std::int64_t size = element_bytes(tensor);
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
  if (!packed || !rule.strides.empty()) check_strides(spec, rule, tensor, operands[Role::x].shape);
  strided.add(role, !packed);
  return {begin, begin + extent * size};
}

[[noreturn, gnu::noinline]] void name_wrong_tensor(RoleSet wanted, RoleSet given) {
  const Role role = *((wanted - given) | (given - wanted)).begin();
  refuse_argument(name_of(role), "{}",
                  given.has(role) ? "was given; the op was made without it" : "is missing; the op was made with it");
}

// The bytes of a tensor that is just what its rule says, packed and at a valid address. Otherwise 0.
std::int64_t usual_bytes(const TensorRule& rule, const Tensor& tensor, const Dims& x_shape) {
  const auto address = reinterpret_cast<std::uintptr_t>(tensor.data);
  auto bytes = static_cast<std::int64_t>(size_of(rule.dtype));
  if (tensor.dtype != rule.dtype || tensor.strides.rank() != 0 || address == 0 || (address & (bytes - 1)) != 0 ||
      tensor.shape.rank() != std::ssize(rule.shape) || !rule.strides.empty()) {
    return 0;
  }
  for (const std::int64_t* size = tensor.shape.begin(); const SizeRule& wanted : rule.shape) {
    if (*size < 0 || *size != size_by(wanted, x_shape) || __builtin_mul_overflow(bytes, *size, &bytes)) return 0;
    ++size;
  }
  return bytes;
}

}  // namespace

std::vector<TensorRule> rules_of(const OpSpec& spec) {
  std::vector<TensorRule> rules;
  for (const Role role : spec.tensors) rules.push_back(rule_of(spec, role));
  return rules;
}

void check_x_shape(const OpSpec& spec, const Dims& shape) {
  bool fits = shape.rank() == spec.shape.rank();
  bool too_large = false;
  std::int64_t bound = 1;  // with each empty axis counted as 1
  for (int axis = 0; fits && axis < shape.rank(); ++axis) {
    const std::int64_t size = shape[axis];
    fits = size >= 0 && (size == spec.shape[axis] || spec.shape[axis] == kDynamic);
    too_large |= __builtin_mul_overflow(bound, std::max<std::int64_t>(size, 1), &bound) || bound > kMaxElements;
  }
  if (!fits) refuse_argument("x", "has shape {}; the op was made for {}", to_string(shape), to_string(spec.shape));
  if (too_large) refuse_argument("x", "has shape {}; the limit is 2^48 elements", to_string(shape));
}

void check_presence(const OpSpec& spec, const OperandList& operands) {
  if (operands.roles() != spec.tensors) name_wrong_tensor(spec.tensors, operands.roles());
}

void check_type(const OpSpec& spec, const TensorRule& rule, const OperandList& operands) {
  const Tensor& tensor = operands[rule.role];
  const std::string_view name = name_of(rule.role);
  if (kIndices.has(rule.role)) {
    if (tensor.dtype != DType::int32 && tensor.dtype != DType::int64) {
      refuse_argument(name, "is {}; it should be int32 or int64", name_of(tensor.dtype));
    }
  } else if (tensor.dtype != rule.dtype) {
    refuse_argument(name, "is {}; the op was made for {}", name_of(tensor.dtype), name_of(rule.dtype));
  }
  check_shape(spec, rule, tensor.shape, operands[Role::x].shape);
  if (rule.shaped_as && tensor.shape != operands[*rule.shaped_as].shape) {
    refuse_argument(name, "has shape {}; it should be {}, as {} is", to_string(tensor.shape),
                    to_string(operands[*rule.shaped_as].shape), name_of(*rule.shaped_as));
  }
}

void check_layout(const OpSpec& spec, std::span<const TensorRule> rules, const OperandList& operands, Spans& spans) {
  const Dims& x_shape = operands[Role::x].shape;
  check_x_shape(spec, x_shape);
  for (const TensorRule& rule : rules) {
    const auto begin = reinterpret_cast<std::uintptr_t>(operands[rule.role].data);
    const std::int64_t bytes = usual_bytes(rule, operands[rule.role], x_shape);
    spans.of_role[index_of(rule.role)] =
        bytes != 0 ? Span{begin, begin + bytes} : check_unusual(spec, rule, operands, spans.strided);
  }
  family_of(spec.kind).check_shapes(spec, operands);
}

[[gnu::noinline]] Scalars overridden_scalars(const OpSpec& spec, Scalars scalars, ScalarSet taken,
                                             const OperandList& operands) {
  for (const Scalar scalar : operands.scalars()) {
    const ScalarRow& row = kScalarRows[index_of(scalar)];
    if (!taken.has(scalar)) {
      refuse_argument(name_of(scalar), "was given; it does not apply to this op, since it needs {}", row.needs);
    }
    scalars.*row.member = operands[scalar];
  }
  for (const auto& [name, value] : operands.epilogue_scalars) {
    if (!spec.epilogue) refuse_argument("scalars", "were given; the op has no epilogue");
    const auto& known = spec.epilogue->scalars;
    const auto found =
        std::ranges::find(known, name, [](const auto& scalar) { return std::string_view(scalar.first); });
    if (found == known.end()) {
      refuse_argument("scalars", "has {}; the epilogue declares no such scalar", in_quotes(name));
    }
    scalars.epilogue[std::distance(known.begin(), found)] = value;
  }
  if (const auto fault = find_fault(spec, scalars, operands.scalars())) {
    refuse_argument(fault->key, "{}", fault->problem);
  }
  return scalars;
}

}  // namespace fusejit::detail
