#include "runtime/spec/expression.hpp"

#include <bit>

#include "runtime/spec/expression_parser.hpp"
#include "runtime/support/errors.hpp"

namespace fusejit::detail {

std::vector<bool> Expression::needed_for(int root, std::optional<int> stop) const {
  std::vector<bool> needed(terms.size());
  needed[root] = true;
  for (int i = root; i >= 0; --i) {
    if (!needed[i] || i == stop || i == amax) continue;
    for (const int argument : terms[i].arguments) needed[argument] = true;
  }
  return needed;
}

RoleSet Expression::tensors(Term::Kind kind) const {
  RoleSet roles;
  for (const Term& term : terms) roles.add(term.role, term.kind == kind);
  return roles;
}

int Expression::axes_of_table(Role role) const {
  const auto found =
      std::ranges::find_if(terms, [&](const Term& term) { return term.kind == Term::Kind::at && term.role == role; });
  return found == terms.end() ? 0 : static_cast<int>(found->arguments.size()) - 1;
}

DType wide(DType dtype) {
  if (dtype == DType::int8) return DType::int32;
  return size_of(dtype) < 4 && dtype != DType::bool_ ? DType::f32 : dtype;
}

bool is_expressible(DType dtype) {
  return values_in_element(dtype) == 1 && format_of(dtype).coding != Coding::exponent;
}

const std::string& text_at(const OpSpec& spec, Site site) {
  return site == Site::expression ? spec.expression : (site == Site::before ? spec.before : spec.after);
}

Expression expression_of(const OpSpec& spec, Site site) {
  return within(fmt::format("key \"{}\"", name_of(site)), [&] { return parse_expression(spec, site); });
}

std::vector<std::uint64_t> numbers_of(const OpSpec& spec) {
  std::vector<std::uint64_t> numbers;
  for (const Site site : values_of<Site>()) {
    if (text_at(spec, site).empty()) continue;
    for (const Term& term : expression_of(spec, site).terms) {
      if (term.kind != Term::Kind::number) continue;
      const std::uint64_t of_real = term.dtype == DType::f64
                                        ? std::bit_cast<std::uint64_t>(term.real)
                                        : std::bit_cast<std::uint32_t>(static_cast<float>(term.real));
      numbers.push_back(is_real(term.dtype) ? of_real : static_cast<std::uint64_t>(term.whole));
    }
  }
  return numbers;
}

}  // namespace fusejit::detail
