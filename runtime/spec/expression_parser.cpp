#include "runtime/spec/expression_parser.hpp"

#include <charconv>
#include <map>
#include <set>
#include <utility>

#include "runtime/spec/operands.hpp"
#include "runtime/support/errors.hpp"

namespace fusejit::detail {
namespace {

using kernels::Domain;

constexpr std::size_t kMostTextBytes = 8192;
constexpr std::size_t kMostTerms = 256;
constexpr std::string_view kSpace = " \t\r\n";

struct Signature {
  std::size_t arguments;
  Domain domain;
};

#define FUSEJIT_ROW(name, arguments, domain) Signature{arguments, Domain::domain},
constexpr std::array kSignatures{FUSEJIT_FUNCTIONS(FUSEJIT_ROW)};
#undef FUSEJIT_ROW

DType promoted(DType a, DType b) {
  static constexpr std::array kOrder{DType::bool_, DType::int32, DType::int64, DType::f32, DType::f64};
  return *std::max(std::ranges::find(kOrder, wide(a)), std::ranges::find(kOrder, wide(b)));
}

class ExpressionParser {
  using Kind = Term::Kind;

 public:
  ExpressionParser(const OpSpec& spec, Site site) : spec_(spec), site_(site), rest_(text_at(spec, site)) {}

  Expression whole() {
    if (rest_.size() > kMostTextBytes) refuse("is longer than the limit of {} bytes", kMostTextBytes);
    for (bool more = true; more; more = take(';') && !is_over()) parsed_.result = statement();
    if (!is_over()) refuse_here("\";\" or its end");
    if (std::cmp_greater(std::ranges::count(parsed_.terms, Kind::number, &Term::kind), kMostNumbers)) {
      refuse("has more than the limit of {} numbers", kMostNumbers);
    }
    if (parsed_.amax) check_amax();
    check_uses();
    return parsed_;
  }

 private:
  template <class... Args>
  [[noreturn]] static void refuse(fmt::format_string<Args...> problem, Args&&... args) {
    throw ConfigError(fmt::format(problem, std::forward<Args>(args)...));
  }

  [[noreturn]] void refuse_here(std::string_view wanted) const {
    refuse("should have {} {}", wanted, rest_.empty() ? "at its end" : "in place of " + in_quotes(rest_.substr(0, 24)));
  }

  bool is_over() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(kSpace), rest_.size()));
    return rest_.empty();
  }

  bool take(char mark) {
    const bool found = !is_over() && rest_[0] == mark;
    rest_.remove_prefix(found ? 1 : 0);
    return found;
  }

  void expect(char mark) {
    if (!take(mark)) refuse_here(fmt::format("\"{}\"", mark));
  }

  std::string_view word() {
    const std::string_view text = is_over() ? "" : rest_.substr(0, rest_.find_first_of(" \t\r\n(),;="));
    if (text.empty()) refuse_here("a name or a number");
    rest_.remove_prefix(text.size());
    return text;
  }

  int add(Term term) {
    if (parsed_.terms.size() == kMostTerms) refuse("has more than the limit of {} terms", kMostTerms);
    parsed_.terms.push_back(std::move(term));
    return static_cast<int>(parsed_.terms.size()) - 1;
  }

  [[nodiscard]] DType dtype_at(int term) const { return parsed_.terms[term].dtype; }

  int statement() {
    const std::string_view name = word();
    if (!take('=')) return term_from(name);
    if (!is_identifier(name) || names_.contains(name) || is_input(name) || number_in(name)) {
      refuse("assigns to {}, which should be a new name", in_quotes(name));
    }
    const int term = term_from(word());
    untyped_.erase(term);
    return names_[name] = term;
  }

  int term_from(std::string_view name) {
    if (take('(')) {
      if (++depth_ > kMostTerms) refuse("has more than the limit of {} terms", kMostTerms);
      const int term = call(name);
      expect(')');
      --depth_;
      return term;
    }
    if (const auto named = names_.find(name); named != names_.end()) return named->second;
    if (const std::optional<Term> number = number_in(name)) return *untyped_.insert(add(*number)).first;
    if (site_ != Site::expression && name == value_name()) return names_[name] = add({Kind::value, spec_.real_dtype()});
    const Role role = tensor_named(name);
    return names_[name] = add({.kind = Kind::tensor, .dtype = operand_dtype(spec_, role), .role = role});
  }

  [[nodiscard]] std::string_view value_name() const { return site_ == Site::after ? "v" : "x"; }
  [[nodiscard]] bool is_input(std::string_view name) const {
    return name == value_name() || kOperands.has(find_name<Role>(name).value_or(Role::x));
  }

  [[nodiscard]] Role tensor_named(std::string_view name) const {
    if (!is_input(name)) refuse("has {}, which is no number, tensor or earlier name", in_quotes(name));
    const Role role = find_name<Role>(name).value_or(Role::x);
    if (role != Role::x && !spec_.has(role)) refuse("reads {}, which is not among the inputs", name);
    return role;
  }

  static std::optional<Term> number_in(std::string_view text) {
    const auto reads_as = [&](auto& value) {
      const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
      return error == std::errc{} && end == text.data() + text.size();
    };
    Term term{Kind::number, DType::f32};
    if (!reads_as(term.real)) return std::nullopt;
    if (reads_as(term.whole)) term.dtype = DType::int64;
    return term;
  }

  std::vector<int> arguments() {
    std::vector<int> terms;
    for (bool more = true; more; more = take(',')) terms.push_back(term_from(word()));
    return terms;
  }

  int axis_below(int count) {
    const std::string_view text = word();
    const std::optional<Term> axis = number_in(text);
    if (!axis || is_real(axis->dtype) || axis->whole < 0 || axis->whole >= count) {
      refuse("has the axis {}; it should be from 0 to {}", in_quotes(text), count - 1);
    }
    return static_cast<int>(axis->whole);
  }

  // `dtype` is a wide one. A number that has no type yet takes it, so that 0.1 beside an f64 has all its digits.
  int converted(int term, DType dtype) {
    Term& own = parsed_.terms[term];
    if (untyped_.erase(term) != 0 && (is_real(dtype) || (!is_real(own.dtype) && dtype != DType::bool_))) {
      own.dtype = dtype;
    }
    return wide(own.dtype) == dtype ? term : add({Kind::cast, dtype, {term}});
  }

  [[nodiscard]] DType common_type(std::span<const int> terms) const {
    DType common = DType::bool_;
    for (const int term : terms) {
      const bool is_small = untyped_.contains(term) && dtype_at(term) == DType::int64 &&
                            std::in_range<std::int32_t>(parsed_.terms[term].whole);
      common = promoted(common, is_small ? DType::int32 : dtype_at(term));
    }
    return common;
  }

  int call(std::string_view name) {
    if (const auto function = find_name<Function>(name)) return function_call(*function);
    if (const auto dtype = find_name<DType>(name); dtype && is_expressible(*dtype)) {
      const int term = term_from(word());
      return add(
          {Kind::cast, *dtype, {*dtype == DType::f64 && untyped_.contains(term) ? converted(term, *dtype) : term}});
    }
    const auto kind = find_name<Kind>(name).value_or(Kind::call);
    if (kind < Kind::at) refuse("calls {}, which is no function or dtype", in_quotes(name));
    const Site wanted = kind == Kind::amax ? Site::after : Site::expression;
    if (site_ != wanted) refuse("calls {}, which only \"{}\" may", name, name_of(wanted));
    if (kind == Kind::amax) return amax();
    if (kind == Kind::index || kind == Kind::size) {
      return add({.kind = kind, .dtype = DType::int64, .axis = axis_below(spec_.shape.rank())});
    }
    const Role table = tensor_named(word());
    if (table == Role::x) refuse("calls {} with x; a table should be one of the other inputs", name);
    expect(',');
    if (kind == Kind::at) return look_up(table);
    return add({.kind = kind, .dtype = DType::int64, .role = table, .axis = axis_below(kernels::kMostTableAxes)});
  }

  int function_call(Function function) {
    const auto [count, domain] = kSignatures[index_of(function)];
    std::vector<int> terms = arguments();
    if (terms.size() != count) {
      refuse("calls {} with {} arguments; it takes {}", name_of(function), terms.size(), count);
    }
    const std::size_t conditions = domain == Domain::choice ? 1 : 0;
    DType dtype = common_type(std::span(terms).subspan(conditions));
    if (is_real(dtype) && (domain == Domain::whole || domain == Domain::bits)) {
      refuse("calls {} with {}; it takes integers", name_of(function), name_of(dtype));
    }
    if (domain == Domain::number || domain == Domain::whole) dtype = promoted(dtype, DType::int32);
    if (domain == Domain::real) dtype = promoted(dtype, DType::f32);
    for (std::size_t i = 0; i < count; ++i) terms[i] = converted(terms[i], i < conditions ? DType::bool_ : dtype);
    return add({Kind::call, domain == Domain::comparison ? DType::bool_ : dtype, terms, function});
  }

  int look_up(Role table) {
    std::vector<int> terms = arguments();
    const int axes = static_cast<int>(terms.size()) - 1;
    const int most = std::min(kernels::kMostTableAxes, Dims::kMaxRank - spec_.shape.rank());
    if (axes < 1 || axes > most) {
      refuse("calls at with {} indices; with an x of {} axes it takes 1 to {}", axes, spec_.shape.rank(), most);
    }
    if (const int earlier = parsed_.axes_of_table(table); earlier != 0 && earlier != axes) {
      refuse("looks into {} with {} indices, and with {}", name_of(table), earlier, axes);
    }
    if (is_real(common_type(std::span(terms).subspan(1)))) refuse("calls at with an index that is no integer");
    const DType dtype = wide(operand_dtype(spec_, table));
    terms[0] = converted(dtype == DType::int32 ? add({Kind::cast, dtype, {terms[0]}}) : terms[0], dtype);
    for (int axis = 1; axis <= axes; ++axis) terms[axis] = converted(terms[axis], DType::int64);
    return add({.kind = Kind::at, .dtype = dtype, .arguments = terms, .role = table});
  }

  int amax() {
    const int argument = term_from(word());
    if (parsed_.amax) refuse("calls amax twice; the limit is once");
    if (wide(dtype_at(argument)) != spec_.real_dtype()) {
      refuse("calls amax with {}; the op computes in {}", name_of(dtype_at(argument)), name_of(spec_.real_dtype()));
    }
    return *(parsed_.amax = add({Kind::amax, spec_.real_dtype(), {argument}}));
  }

  // A kernel keeps only amax's argument while it waits for the row, and works out the scale without a pack at hand.
  void check_amax() {
    if (!names_.contains("scale")) refuse("calls amax, so it should name the row's scale, as in scale = amax(v)");
    parsed_.scale = names_["scale"];
    const int kept = parsed_.terms[*parsed_.amax].arguments[0];
    const std::vector<bool> for_scale = parsed_.needed_for(parsed_.scale);
    const std::vector<bool> for_result = parsed_.needed_for(parsed_.result, kept);
    for (int i = 0; const Term& term : parsed_.terms) {
      if (for_scale[i] && (term.kind == Kind::value || term.kind == Kind::tensor)) {
        refuse("computes its scale from a tensor; it should follow from amax and numbers alone");
      }
      if (for_result[i] && term.kind == Kind::value && i != kept) {
        refuse("reads v beside amax's argument; the result should follow from that argument");
      }
      ++i;
    }
    if (!is_real(dtype_at(parsed_.scale))) {
      refuse("has a scale of {}; it should be real", name_of(dtype_at(parsed_.scale)));
    }
  }

  void check_uses() const {
    std::set<int> used{parsed_.result, parsed_.amax ? parsed_.scale : parsed_.result};
    for (const Term& term : parsed_.terms) {
      used.insert(term.arguments.begin(), term.arguments.end());
      const int axes = parsed_.axes_of_table(term.role);
      if (term.kind == Kind::tensor && axes != 0) refuse("reads the table {} without at", name_of(term.role));
      if (term.kind == Kind::length && term.axis >= axes) {
        refuse("asks for the length of axis {} of {}, which at gives {} indices", term.axis, name_of(term.role), axes);
      }
    }
    if (used.size() != parsed_.terms.size()) refuse("has a statement whose value nothing uses");
  }

  const OpSpec& spec_;
  Site site_;
  std::string_view rest_;
  Expression parsed_;
  std::map<std::string_view, int> names_;
  std::set<int> untyped_;  // the numbers that have yet to meet another argument
  std::size_t depth_ = 0;
};

}  // namespace

Expression parse_expression(const OpSpec& spec, Site site) { return ExpressionParser(spec, site).whole(); }

}  // namespace fusejit::detail
