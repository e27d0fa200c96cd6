// From the strides of a launch's tensors to those by which a kernel finds a row in each: see Matrix in arguments.cuh.
#pragma once

#include <algorithm>
#include <array>

#include "runtime/dispatch/checks.hpp"
#include "runtime/planning/geometry.hpp"
#include "runtime/support/text.hpp"

namespace fusejit::detail {

inline std::int64_t element_bytes(const Tensor& tensor) { return static_cast<std::int64_t>(size_of(tensor.dtype)); }

// 0 where the tensor is the same all along the axis, or lacks it.
inline std::int64_t bytes_along(const Tensor& tensor, int axis) {
  return axis >= tensor.shape.rank() || tensor.shape[axis] == 1 ? 0 : stride_of(tensor, axis) * element_bytes(tensor);
}

// The bytes that a step along a leading axis of x moves in a tensor.
inline std::int64_t row_stride(const OpSpec& spec, const LaunchArgs& args, Role role, int axis) {
  const Tensor& tensor = tensor_of(args, role);
  if (kAngles.has(role) && spec.has(Role::positions)) return 0;
  if (!kParameters.has(role)) return bytes_along(tensor, axis);
  return axis == args.x.shape.rank() - 2 ? args.x.shape[axis + 1] * element_bytes(tensor) : 0;
}

// Merges those of the first `leading` axes that every tensor of `roles` steps through evenly. Sets the strides of each
// `matrix_of(role)`, which are zero, and the leading sizes in `arguments`.
template <class Arguments, class MatrixOf>
void bind_row_strides(const OpSpec& spec, const LaunchArgs& args, const Spans& spans, RoleSet roles, int leading,
                      Arguments& arguments, MatrixOf matrix_of) {
  std::array<std::int64_t, kernels::kLeadingAxes> sizes{1, 1, 1};
  int merged = -1;
  for (int axis = leading - 1; axis >= 0; --axis) {
    if (args.x.shape[axis] == 1) continue;
    const auto byte_stride = [&](Role role) { return spans[role].begin == 0 ? 0 : row_stride(spec, args, role, axis); };
    bool continues = merged >= 0;
    for (const Role role : roles) {
      continues = continues && byte_stride(role) == matrix_of(role).byte_strides[merged] * sizes[merged];
    }
    if (!continues) {
      if (++merged == kernels::kLeadingAxes) {
        refuse_argument(
            "x", "has shape {}; the tensors' strides and broadcasts split its leading axes into more than {} runs",
            to_string(args.x.shape), kernels::kLeadingAxes);
      }
      for (const Role role : roles) matrix_of(role).byte_strides[merged] = byte_stride(role);
    }
    sizes[merged] *= args.x.shape[axis];
  }
  arguments.leading_divisions = std::max(merged, 0);
  for (int inner = merged - 1; inner >= 0; --inner) {
    arguments.leading_sizes[inner] = make_divisor(sizes[inner]);
    for (const Role role : roles) {
      auto& strides = matrix_of(role).byte_strides;
      strides[inner + 1] -= strides[inner] * sizes[inner];
    }
  }
}

inline kernels::AngleTables angle_tables(const OpSpec& spec, const LaunchArgs& args) {
  kernels::AngleTables tables{};
  for (int i = 0; const Tensor* table : {&args.cos, &args.sin}) {
    const int last = table->shape.rank() - 1;
    if (spec.has(Role::positions)) tables.position_strides[i] = bytes_along(*table, 0);
    tables.entry_strides[i++] = table->shape[last] == 1 ? 1 : static_cast<int>(stride_of(*table, last));
  }
  if (spec.has(Role::positions)) tables.positions = static_cast<kernels::u32>(args.cos.shape[0]);
  return tables;
}

// Whether a pack of angles is one aligned access, if their rows start aligned. `mask` has the bits that must be zero.
inline bool has_aligned_angles(const kernels::AngleTables& tables, int mask) {
  return tables.entry_strides[0] == 1 && tables.entry_strides[1] == 1 &&
         ((tables.position_strides[0] | tables.position_strides[1]) & mask) == 0;
}

}  // namespace fusejit::detail
