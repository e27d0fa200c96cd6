#include "tools/reference/expression.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <string_view>

#include "runtime/support/text.hpp"

namespace fusejit::tools {
namespace {

using Formula = double (*)(double, double);

struct Operator {
  std::string_view text;
  int precedence;
  bool gives_integer;
  Formula apply;
};

// Longer spellings come before their prefixes.
constexpr std::array<Operator, 12> kOperators{{
    {"||", 1, true, [](double a, double b) -> double { return a != 0 || b != 0; }},
    {"&&", 2, true, [](double a, double b) -> double { return a != 0 && b != 0; }},
    {"==", 3, true, [](double a, double b) -> double { return a == b; }},
    {"!=", 3, true, [](double a, double b) -> double { return a != b; }},
    {"<=", 4, true, [](double a, double b) -> double { return a <= b; }},
    {">=", 4, true, [](double a, double b) -> double { return a >= b; }},
    {"<", 4, true, [](double a, double b) -> double { return a < b; }},
    {">", 4, true, [](double a, double b) -> double { return a > b; }},
    {"+", 5, false, [](double a, double b) { return a + b; }},
    {"-", 5, false, [](double a, double b) { return a - b; }},
    {"*", 6, false, [](double a, double b) { return a * b; }},
    {"/", 6, false, [](double a, double b) { return a / b; }},
}};

// Also under the names of their float forms, such as tanhf and __expf. A unary one ignores its second argument.
Formula find_function(std::string_view name) {
  // clang-format off
#define OF_ONE(name) {#name, [](double a, double) { return std::name(a); }}
#define OF_TWO(name, function) {#name, [](double a, double b) { return std::function(a, b); }}
  static const std::map<std::string_view, Formula> functions{
      OF_ONE(abs), OF_ONE(fabs), OF_ONE(floor), OF_ONE(ceil), OF_ONE(rint), OF_ONE(sqrt), OF_ONE(exp), OF_ONE(exp2),
      OF_ONE(expm1), OF_ONE(log), OF_ONE(log2), OF_ONE(log1p), OF_ONE(sin), OF_ONE(cos), OF_ONE(tanh), OF_ONE(erf),
      OF_TWO(fmin, fmin), OF_TWO(min, fmin), OF_TWO(fmax, fmax), OF_TWO(max, fmax), OF_TWO(pow, pow),
      OF_TWO(copysign, copysign), {"rsqrt", [](double a, double) { return 1 / std::sqrt(a); }}};
  // clang-format on
  if (name.starts_with("__")) name.remove_prefix(2);
  auto found = functions.find(name);
  if (found == functions.end() && name.ends_with('f')) found = functions.find(name.substr(0, name.size() - 1));
  return found == functions.end() ? nullptr : found->second;
}

struct Subexpression {
  Expression at;
  bool integer = false;  // since 1 / 2 is 0
};

Subexpression constant(double value, bool integer = false) {
  return {[value](double) { return value; }, integer};
}

Subexpression combine(Formula apply, Subexpression a, Subexpression b, bool integer) {
  return {[apply, integer, a = std::move(a.at), b = std::move(b.at)](double v) {
            const double result = apply(a(v), b(v));
            return integer ? std::trunc(result) : result;
          },
          integer};
}

class Parser {
 public:
  explicit Parser(const Epilogue& epilogue) : scalars_(epilogue.scalars), rest_(epilogue.expression) {}

  Expression whole() {
    Subexpression term = conditional(0);
    skip_space();
    if (!rest_.empty()) give_up();
    return std::move(term.at);
  }

 private:
  static constexpr int kMaxDepth = 64;

  [[noreturn]] void give_up() const {
    throw NoReference("the reference cannot evaluate the epilogue from " + detail::in_quotes(rest_));
  }

  void skip_space() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size())); }

  bool take(std::string_view text) {
    skip_space();
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  void expect(std::string_view text) {
    if (!take(text)) give_up();
  }

  Subexpression conditional(int depth) {
    Subexpression test = binary(1, depth);
    if (!take("?")) return test;
    Subexpression yes = conditional(depth + 1);
    expect(":");
    Subexpression no = conditional(depth + 1);
    return {[test = test.at, yes = yes.at, no = no.at](double v) { return test(v) != 0 ? yes(v) : no(v); },
            yes.integer && no.integer};
  }

  Subexpression binary(int precedence, int depth) {
    Subexpression left = unary(depth);
    while (true) {
      skip_space();
      const auto* op = std::ranges::find_if(
          kOperators, [&](const Operator& candidate) { return rest_.starts_with(candidate.text); });
      if (op == kOperators.end() || op->precedence < precedence) return left;
      expect(op->text);
      Subexpression right = binary(op->precedence + 1, depth);
      const bool integer = op->gives_integer || (left.integer && right.integer);
      left = combine(op->apply, std::move(left), std::move(right), integer);
    }
  }

  Subexpression unary(int depth) {
    if (depth > kMaxDepth) give_up();
    if (take("-")) {
      const Subexpression operand = unary(depth + 1);
      return {[at = operand.at](double v) { return -at(v); }, operand.integer};
    }
    if (take("(")) {
      Subexpression inner = conditional(depth + 1);
      expect(")");
      return inner;
    }
    return !rest_.empty() && (std::isdigit(static_cast<unsigned char>(rest_[0])) != 0 || rest_[0] == '.') ? number()
                                                                                                          : name(depth);
  }

  Subexpression number() {
    double value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error != std::errc{}) give_up();
    const std::string_view digits = rest_.substr(0, end - rest_.data());
    rest_.remove_prefix(digits.size());
    if (take("f") || take("F")) return constant(static_cast<float>(value));
    return constant(value, digits.find_first_of(".eE") == std::string_view::npos);
  }

  Subexpression name(int depth) {
    std::size_t length = 0;
    while (length < rest_.size() && detail::is_identifier(rest_.substr(0, length + 1))) ++length;
    const std::string word(rest_.substr(0, length));
    const Formula function = find_function(word);
    if (word != "v" && !scalars_.contains(word) && function == nullptr) give_up();
    expect(word);
    if (word == "v") return {[](double v) { return v; }};
    if (scalars_.contains(word)) return constant(scalars_.at(word));
    expect("(");
    Subexpression first = conditional(depth + 1);
    Subexpression second = take(",") ? conditional(depth + 1) : constant(0);
    expect(")");
    return combine(function, std::move(first), std::move(second), false);
  }

  const std::map<std::string, double>& scalars_;
  std::string_view rest_;
};

}  // namespace

Expression interpret(const Epilogue& epilogue) { return Parser(epilogue).whole(); }

}  // namespace fusejit::tools
