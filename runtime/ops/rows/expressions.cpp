#include "runtime/ops/rows/expressions.hpp"

#include "runtime/ops/rows/axes.hpp"
#include "runtime/spec/expression.hpp"
#include "runtime/support/errors.hpp"

namespace fusejit::detail::rows {
namespace {

// Where the units are not rows, a kernel reaches a small tensor by sample and channel, and widens it as it loads it.
void check_kinds(const OpSpec& spec) {
  const UnitKind units = unit_kind(spec);
  for (const Role role : spec.tensors.among(kOperands)) {
    const OperandKind kind = operand_kind(spec, role);
    if (kind == OperandKind::full || units == UnitKind::row) continue;
    if (kind == OperandKind::per_row || units == UnitKind::column) {
      refuse_key("operand_kinds", "{} needs an op over the last axes", name_of(kind));
    }
    if (wide(operand_dtype(spec, role)) != spec.real_dtype() || !is_real(operand_dtype(spec, role))) {
      refuse_key("operand_dtypes", "has {} for {}; what a group norm broadcasts should be a real that widens to {}",
                 name_of(operand_dtype(spec, role)), name_of(role), name_of(spec.real_dtype()));
    }
  }
}

void check_after(OpSpec& spec) {
  const Expression after = expression_of(spec, Site::after);
  if (spec.gated && after.has(Term::Kind::tensor)) refuse_key("after", "cannot read an operand in a gated op");
  if (!is_real(after.dtype()) && !is_code(after.dtype())) {
    refuse_key("after", "gives {}; it should give a real, int8 or fp8", name_of(after.dtype()));
  }
  if (!after.amax) return;
  if (!over_last_axis(spec) || spec.width() == 0) {
    refuse_key("after", "calls amax, which needs an op over the last axis alone, and values in it");
  }
  if (spec.quant) refuse_key("after", "calls amax, which cannot be combined with \"quant\"");
  spec.tensors.add(Role::scale);
}

}  // namespace

void check_expressions(OpSpec& spec) {
  check_operands(spec);
  check_kinds(spec);
  if (combines(spec) && spec.tensors.among(kOperands).any()) {
    refuse_key("inputs", "expert_weights cannot be combined with an operand");
  }
  if (!spec.before.empty()) {
    const DType dtype = expression_of(spec, Site::before).dtype();
    if (!is_real(dtype) || wide(dtype) != spec.real_dtype()) {
      refuse_key("before", "gives {}; it should give a real that widens to {}", name_of(dtype),
                 name_of(spec.real_dtype()));
    }
  }
  if (!spec.after.empty()) check_after(spec);
}

std::optional<DType> expressed_dtype(const OpSpec& spec, Role role) {
  if (role == Role::residual_out && spec.before_gives_h()) return expression_of(spec, Site::before).dtype();
  if (spec.after.empty() || spec.quant || (role != Role::y && role != Role::scale)) return std::nullopt;
  const Expression after = expression_of(spec, Site::after);
  if (role == Role::scale) return after.terms[after.scale].dtype;
  return is_code(after.dtype()) && !spec.y_dtype ? std::optional(after.dtype()) : std::nullopt;
}

}  // namespace fusejit::detail::rows
