#include "runtime/spec/operands.hpp"

#include <utility>

#include "runtime/spec/expression.hpp"
#include "runtime/support/errors.hpp"

namespace fusejit::detail {

void check_operands(const OpSpec& spec) {
  const RoleSet operands = spec.tensors.among(kOperands);
  for (const Role role : operands) {
    if (std::cmp_greater_equal(place_of_operand(role), operands.count())) {
      refuse_key("inputs", "has {}; operands should be numbered from in1 on, without a gap", name_of(role));
    }
  }
  for (const auto& [key, count] :
       {std::pair{"operand_dtypes", spec.operand_dtypes.size()}, {"operand_kinds", spec.operand_kinds.size()}}) {
    if (count != 0 && std::cmp_not_equal(count, operands.count())) {
      refuse_key(key, "has {} items; it should have one for each of the {} operands", count, operands.count());
    }
  }
  for (const DType dtype : spec.operand_dtypes) {
    if (is_expressible(dtype)) continue;
    refuse_key("operand_dtypes", "has {}; each should be {}", name_of(dtype), names_where<DType>(is_expressible));
  }
  for (const OperandKind kind : spec.operand_kinds) {
    if (name_of(kind) == kUnnamed) refuse_unnamed(kind);
  }
  RoleSet unread = operands;
  for (const Site site : values_of<Site>()) {
    if (text_at(spec, site).empty()) continue;
    const Expression expression = expression_of(spec, site);
    unread = unread - expression.tensors(Term::Kind::tensor) - expression.tensors(Term::Kind::at);
  }
  for (const Role role : unread) refuse_key("inputs", "has {}, which no expression reads", name_of(role));
}

void infer_operand(OpSpec& spec, Role role, std::optional<DType> dtype, OperandKind kind) {
  const std::size_t place = place_of_operand(role);
  if (spec.operand_dtypes.size() == place) spec.operand_dtypes.push_back(dtype.value_or(spec.dtype));
  if (spec.operand_kinds.size() == place) spec.operand_kinds.push_back(kind);
}

}  // namespace fusejit::detail
