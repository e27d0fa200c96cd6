// Whether a launch's tensors fit an op. Failures are ArgumentError, and name the tensor, what it is and
// what it should be. Success allocates nothing.
#pragma once

#include <fmt/core.h>

#include <array>
#include <cstdint>

#include "runtime/spec/op_spec.hpp"

namespace fusejit::detail {

// The bytes that a tensor spans.
struct Span {
  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;
  bool packed = true;
};

using Spans = std::array<Span, kernels::kRoles>;

template <class... Args>
[[noreturn]] void refuse_argument(std::string_view name, fmt::format_string<Args...> problem, Args&&... args) {
  throw ArgumentError(fmt::format("{} {}", name, fmt::format(problem, std::forward<Args>(args)...)));
}

void check_x_shape(const OpSpec& spec, const Dims& shape);

// The dtype and the shape.
void check_type(const OpSpec& spec, Role role, const Tensor& tensor, const Dims& x_shape);

// Presence, dtypes, shapes, strides, alignment and overlaps.
Spans check_tensors(const OpSpec& spec, const LaunchArgs& args);

// Whether or not the tensor states its strides.
std::int64_t stride_of(const Tensor& tensor, int axis);

}  // namespace fusejit::detail
