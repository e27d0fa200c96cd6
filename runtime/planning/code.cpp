#include "runtime/planning/code.hpp"

#include <fmt/ranges.h>

#include "runtime/planning/render.hpp"

namespace fusejit::detail {
namespace {

std::string spelled(const Term& term, int slot) {
  const std::string arguments = fmt::format("t{}", fmt::join(term.arguments, ", t"));
  switch (term.kind) {
    case Term::Kind::number:
      return fmt::format("number_from<{}>(from.number({}))", type_name(term.dtype), slot);
    case Term::Kind::value:
    case Term::Kind::amax:
      return fmt::format("from.{}()", name_of(term.kind));
    case Term::Kind::tensor:
      return fmt::format("from.template tensor<Role::{}>()", name_of(term.role));
    case Term::Kind::call:
      return fmt::format("each<functions::{}>({})", name_of(term.function), arguments);
    case Term::Kind::cast:
      return fmt::format("each<Cast<{}>>({})", type_name(term.dtype), arguments);
    case Term::Kind::at:
      return fmt::format("from.template at<Role::{}>({})", name_of(term.role), arguments);
    case Term::Kind::length:
      return fmt::format("from.template length<Role::{}>({})", name_of(term.role), term.axis);
    case Term::Kind::index:
      return fmt::format("from.template index<{}>()", term.axis);
    case Term::Kind::size:
      return fmt::format("from.size({})", term.axis);
  }
  refuse_unnamed(term.kind);
}

}  // namespace

std::string render_code(const Expression& expression, Code code) {
  if (const Term& last = expression.terms[code.root]; last.kind == Term::Kind::cast && last.dtype == code.stored) {
    if (code.root != code.given && wide(expression.terms[last.arguments[0]].dtype) == DType::f32) {
      code.root = last.arguments[0];
    }
  }
  const std::vector<bool> needed = expression.needed_for(code.root, code.given);
  std::string lines;
  RoleSet tensors;
  for (int i = 0, slot = code.first_number; const Term& term : expression.terms) {
    if (needed[i]) {
      lines += fmt::format("      const auto t{} = {};\n", i, i == code.given ? "from.value()" : spelled(term, slot));
      tensors.add(term.role, term.kind == Term::Kind::tensor && i != code.given);
    }
    slot += term.kind == Term::Kind::number ? 1 : 0;
    ++i;
  }
  return fmt::format(
      "  struct {} {{\n    static constexpr Roles tensors() {{ return {}; }}\n"
      "    FUSEJIT_DEVICE static auto of(const auto& from) {{\n{}      return t{};\n    }}\n  }};\n",
      code.name, role_set(tensors), lines, code.root);
}

}  // namespace fusejit::detail
