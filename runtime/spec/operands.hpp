// The inputs in1, in2 and so on, which mean what an op's expressions make of them.
#pragma once

#include "runtime/spec/op_spec.hpp"

namespace fusejit::detail {

inline constexpr RoleSet kOperands = roles_with(&TensorRow::dtype, DTypeRule::operand);

inline std::size_t place_of_operand(Role role) { return index_of(role) - index_of(Role::in1); }

// Any other tensor has the op's dtype here, and counts as full.
inline DType operand_dtype(const OpSpec& spec, Role role) {
  const std::size_t place = place_of_operand(role);
  return place < spec.operand_dtypes.size() ? spec.operand_dtypes[place] : spec.dtype;
}

inline OperandKind operand_kind(const OpSpec& spec, Role role) {
  const std::size_t place = place_of_operand(role);
  return place < spec.operand_kinds.size() ? spec.operand_kinds[place] : OperandKind::full;
}

inline RoleSet operands_that_are(const OpSpec& spec, OperandKind kind) {
  RoleSet roles;
  for (const Role role : spec.tensors.among(kOperands)) roles.add(role, operand_kind(spec, role) == kind);
  return roles;
}

// For a family's check(), before it asks for an expression. Throws a ConfigError.
void check_operands(const OpSpec& spec);

// For infer_keys(): adds what the call has not said of this operand.
void infer_operand(OpSpec& spec, Role role, std::optional<DType> dtype, OperandKind kind);

}  // namespace fusejit::detail
