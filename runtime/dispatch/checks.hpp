// Whether a launch's tensors fit an op. Failures are ArgumentError, and name the tensor, what it is and
// what it should be. Success allocates nothing.
#pragma once

#include <fmt/core.h>

#include <array>
#include <cstdint>
#include <vector>

#include "runtime/spec/op_spec.hpp"

namespace fusejit::detail {

// The bytes that a tensor spans.
struct Span {
  std::uintptr_t begin;
  std::uintptr_t end;
};

struct Spans {
  std::array<Span, kRoles> of_role;  // only those of the op's own tensors are set
  RoleSet strided{};                 // those that are not packed

  const Span& operator[](Role role) const { return of_role[index_of(role)]; }
};

// What one of an op's tensors usually is, worked out once, so that a launch need only compare.
struct TensorRule {
  enum class Shape : std::uint8_t { as_x, fixed, computed, chosen };

  Role role;
  DType dtype;
  Shape shape;
  std::uint8_t element_bytes;
  std::int64_t fixed_count;
  Dims fixed_shape;
};

std::vector<TensorRule> rules_of(const OpSpec& spec);

template <class... Args>
[[noreturn]] void refuse_argument(std::string_view name, fmt::format_string<Args...> problem, Args&&... args) {
  throw ArgumentError(fmt::format("{} {}", name, fmt::format(problem, std::forward<Args>(args)...)));
}

// Returns the number of elements.
std::int64_t check_x_shape(const OpSpec& spec, const Dims& shape);

// The dtype and the shape.
void check_type(const OpSpec& spec, Role role, const Tensor& tensor, const Dims& x_shape);

// Two tensors in which one index picks a row must have one shape.
void check_indexed_alike(const OpSpec& spec, const LaunchArgs& args);

// That x is given, and no tensor that the op lacks. check_layout() finds any other that is missing.
void check_presence(const OpSpec& spec, const LaunchArgs& args);

// Dtypes, shapes, strides and alignment.
Spans check_layout(const OpSpec& spec, std::span<const TensorRule> rules, const LaunchArgs& args);

// Whether a tensor may have any strides before the axes that the op works along.
bool has_strided_rows(const OpSpec& spec, Role role);

// Whether or not the tensor states its strides.
std::int64_t stride_of(const Tensor& tensor, int axis);

}  // namespace fusejit::detail
