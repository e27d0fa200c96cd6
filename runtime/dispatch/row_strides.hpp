// From the strides of a launch's tensors to those by which a kernel finds a row in each: see Matrix in arguments.cuh.
#pragma once

#include "runtime/dispatch/bind.hpp"
#include "runtime/support/text.hpp"

namespace fusejit::detail {

// The bytes that a step along a leading axis of x moves in a tensor.
inline std::int64_t row_stride(const OpSpec& spec, const OperandList& operands, Role role, int axis) {
  if (kAngles.has(role) && spec.has(Role::positions)) return 0;
  if (!kParameters.has(role)) return bytes_along(operands[role], axis);
  const Dims& x_shape = operands[Role::x].shape;
  return axis == x_shape.rank() - 2 ? x_shape[axis + 1] * element_bytes(operands[role]) : 0;
}

// Merges those of x's first `leading` axes that every tensor of `roles` steps through evenly. Sets the strides of each
// role's Matrix, and the leading sizes and the angles in the family's Arguments. Returns whether the strides suit the
// aligned kernels.
template <class Arguments>
bool bind_row_strides(const BoundOp& op, const OperandList& operands, const Spans& spans, RoleSet roles, int leading,
                      Binding& binding) {
  auto& arguments = binding.as<Arguments>();
  const auto strides_in = [&](Role role) -> auto& { return op.part_for<kernels::Matrix>(role, binding).byte_strides; };
  const Dims& x_shape = operands[Role::x].shape;
  std::array<std::int64_t, kernels::kLeadingAxes> sizes{1, 1, 1};
  std::int64_t stray_bits = 0;
  int merged = -1;
  for (int axis = leading - 1; axis >= 0; --axis) {
    if (x_shape[axis] == 1) continue;
    const auto stride = [&](Role role) {
      return spans[role].begin == 0 ? 0 : row_stride(op.spec, operands, role, axis);
    };
    bool continues = merged >= 0;
    for (const Role role : roles) continues = continues && stride(role) == strides_in(role)[merged] * sizes[merged];
    if (!continues) {
      if (++merged == kernels::kLeadingAxes) {
        refuse_argument(
            "x", "has shape {}; the tensors' strides and broadcasts split its leading axes into more than {} runs",
            to_string(x_shape), kernels::kLeadingAxes);
      }
      for (const Role role : roles) {
        stray_bits |= (strides_in(role)[merged] = stride(role)) & op.alignment_masks[index_of(role)];
      }
    }
    sizes[merged] *= x_shape[axis];
  }
  arguments.leading_divisions = std::max(merged, 0);
  for (int inner = merged - 1; inner >= 0; --inner) {
    arguments.leading_sizes[inner] = make_divisor(sizes[inner]);
    for (const Role role : roles) strides_in(role)[inner + 1] -= strides_in(role)[inner] * sizes[inner];
  }

  if constexpr (requires { arguments.angles; }) {
    // A pack of angles is one access only if its entries are adjacent.
    for (int i = 0; const Role role : roles.among(kAngles)) {
      const Tensor& table = operands[role];
      kernels::AngleTables& angles = arguments.angles;
      const int last = table.shape.rank() - 1;
      if (op.spec.has(Role::positions)) {
        angles.position_strides[i] = bytes_along(table, 0);
        angles.positions = static_cast<kernels::u32>(table.shape[0]);
      }
      angles.entry_strides[i] = table.shape[last] == 1 ? 1 : static_cast<int>(stride_of(table, last));
      stray_bits |= (angles.position_strides[i] & op.alignment_masks[index_of(role)]) | (angles.entry_strides[i] - 1);
      ++i;
    }
  }
  return stray_bits == 0;
}

}  // namespace fusejit::detail
