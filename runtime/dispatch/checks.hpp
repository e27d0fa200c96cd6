// Whether a launch's operands fit an op. Failures are ArgumentError, and name the operand, what it is and what it
// should be. Success allocates nothing.
#pragma once

#include <fmt/core.h>

#include "runtime/dispatch/operands.hpp"
#include "runtime/spec/scalars.hpp"
#include "runtime/spec/shapes.hpp"

namespace fusejit::detail {

// The bytes that a tensor spans.
struct Span {
  std::uintptr_t begin;
  std::uintptr_t end;
};

struct Spans {
  std::array<Span, kRoles> of_role;  // only those of the op's own tensors are set
  RoleSet strided{};                 // the tensors that are not packed

  const Span& operator[](Role role) const { return of_role[index_of(role)]; }
};

template <class... Args>
[[noreturn]] void refuse_argument(std::string_view name, fmt::format_string<Args...> problem, Args&&... args) {
  throw ArgumentError(fmt::format("{} {}", name, fmt::format(problem, std::forward<Args>(args)...)));
}

std::vector<TensorRule> rules_of(const OpSpec& spec);

void check_x_shape(const OpSpec& spec, const Dims& shape);

// That the op's tensors are given, and no others.
void check_presence(const OpSpec& spec, const OperandList& operands);

// A tensor's dtype and shape. x has been checked.
void check_type(const OpSpec& spec, const TensorRule& rule, const OperandList& operands);

// Dtypes, shapes, strides and alignment.
void check_layout(const OpSpec& spec, std::span<const TensorRule> rules, const OperandList& operands, Spans& spans);

// The spec's `scalars` with the launch's in their place. `taken` is the op's scalars_taken().
Scalars overridden_scalars(const OpSpec& spec, Scalars scalars, ScalarSet taken, const OperandList& operands);

// Whether or not the tensor states its strides.
inline std::int64_t stride_of(const Tensor& tensor, int axis) {
  return tensor.strides.rank() != 0 ? tensor.strides[axis] : product(tensor.shape, axis + 1);
}

inline std::int64_t element_bytes(const Tensor& tensor) { return static_cast<std::int64_t>(size_of(tensor.dtype)); }

// 0 where the tensor is the same all along the axis, or lacks it.
inline std::int64_t bytes_along(const Tensor& tensor, int axis) {
  return axis >= tensor.shape.rank() || tensor.shape[axis] == 1 ? 0 : stride_of(tensor, axis) * element_bytes(tensor);
}

}  // namespace fusejit::detail
