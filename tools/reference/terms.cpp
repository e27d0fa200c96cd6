#include "tools/reference/terms.hpp"

#include <cmath>
#include <limits>

#include "tools/reference/activations.hpp"
#include "tools/reference/host_tensor.hpp"

namespace fusejit::tools {
namespace {

using detail::Function;
using detail::Term;
__extension__ using Integer = __int128;

static_assert(std::numeric_limits<Number>::digits >= 64);

bool is_whole(DType dtype) { return !detail::is_real(detail::wide(dtype)); }

Number wrapped(DType dtype, Integer value) {
  if (dtype == DType::bool_) return static_cast<Number>(value & 1);
  if (dtype == DType::int8) return static_cast<std::int8_t>(value);
  return dtype == DType::int32 ? static_cast<std::int32_t>(value) : static_cast<std::int64_t>(value);
}

Number cast(DType from, DType to, Number value) {
  if (to == DType::bool_) return value != 0 ? 1 : 0;
  if (to == DType::f64) return static_cast<double>(value);
  if (!is_whole(to)) return round_to(to, static_cast<float>(value));
  if (is_whole(from)) return wrapped(to, static_cast<Integer>(value));
  const Number bound = std::ldexp(Number{1}, 8 * static_cast<int>(size_of(to)) - 1);
  return std::isnan(value) ? 0 : std::clamp(std::nearbyint(value), -bound, bound - 1);
}

// Nothing for a function whose result is exact in Number too.
std::optional<Integer> of_integers(Function function, Integer a, Integer b) {
  const Integer quotient = b == 0 ? 0 : a / b;
  const Integer floored = quotient - (b != 0 && quotient * b != a && (a < 0) != (b < 0) ? 1 : 0);
  for (const auto& [each, value] :
       std::initializer_list<std::pair<Function, Integer>>{{Function::add, a + b},
                                                           {Function::sub, a - b},
                                                           {Function::mul, a * b},
                                                           {Function::neg, -a},
                                                           {Function::abs, a < 0 ? -a : a},
                                                           {Function::trunc_div, quotient},
                                                           {Function::floor_div, floored},
                                                           {Function::fmod, b == 0 ? 0 : a - quotient * b},
                                                           {Function::remainder, b == 0 ? 0 : a - floored * b},
                                                           {Function::bit_and, a & b},
                                                           {Function::bit_or, a | b},
                                                           {Function::bit_xor, a ^ b},
                                                           {Function::bit_not, ~a}}) {
    if (each == function) return value;
  }
  return std::nullopt;
}

Number of_reals(Function function, Number a, Number b, Number c) {
  const auto x = static_cast<double>(a);
  const auto y = static_cast<double>(b);
  // clang-format off
#define AS_IN_C(name) case Function::name: return std::name(x);
#define ACTIVATION(name) case Function::name: return activate(Activation::name, x);
  switch (function) {
    AS_IN_C(abs) AS_IN_C(sqrt) AS_IN_C(exp) AS_IN_C(exp2) AS_IN_C(expm1) AS_IN_C(erf) AS_IN_C(log) AS_IN_C(log2)
    AS_IN_C(log10) AS_IN_C(log1p) AS_IN_C(sin) AS_IN_C(cos) AS_IN_C(tanh) AS_IN_C(atan) AS_IN_C(floor) AS_IN_C(ceil)
    AS_IN_C(trunc) ACTIVATION(sigmoid) ACTIVATION(silu) ACTIVATION(gelu) ACTIVATION(gelu_tanh)
    case Function::add: return x + y;
    case Function::sub: return x - y;
    case Function::mul: return x * y;
    case Function::div: return x / y;
    case Function::neg: return -x;
    case Function::pow: return std::pow(x, y);
    case Function::rsqrt: return 1 / std::sqrt(x);
    case Function::round: return std::nearbyint(x);
    case Function::fmod: return std::fmod(x, y);
    case Function::remainder: return std::fmod(x, y) + (std::fmod(x, y) != 0 && (x < 0) != (y < 0) ? y : 0);
    case Function::minimum: return std::isunordered(a, b) ? a + b : std::min(a, b);
    case Function::maximum: return std::isunordered(a, b) ? a + b : std::max(a, b);
    case Function::eq: return a == b ? 1 : 0;
    case Function::ne: return a != b ? 1 : 0;
    case Function::lt: return a < b ? 1 : 0;
    case Function::le: return a <= b ? 1 : 0;
    case Function::where: return a != 0 ? b : c;
    case Function::floor_div: case Function::trunc_div: case Function::bit_and: case Function::bit_or:
    case Function::bit_xor: case Function::bit_not: break;
  }
#undef ACTIVATION
#undef AS_IN_C
  // clang-format on
  detail::refuse_unnamed(function);
}

Number computed(const detail::Expression& expression, const Term& term, std::span<const Number> arguments) {
  if (term.kind == Term::Kind::number) {
    return is_whole(term.dtype) ? static_cast<Number>(term.whole) : round_to(term.dtype, term.real);
  }
  const DType from = expression.terms[term.arguments.back()].dtype;
  if (term.kind == Term::Kind::cast) return cast(from, term.dtype, arguments[0]);
  const auto at = [&](std::size_t i) { return i < arguments.size() ? arguments[i] : 0; };
  if (is_whole(from)) {
    const auto result = of_integers(term.function, static_cast<Integer>(at(0)), static_cast<Integer>(at(1)));
    if (result) return wrapped(term.dtype, *result);
  }
  return cast(term.dtype, term.dtype, of_reals(term.function, at(0), at(1), at(2)));
}

}  // namespace

std::vector<Number> evaluate_terms(const detail::Expression& expression, const Leaves& leaves) {
  std::vector<Number> values;
  values.reserve(expression.terms.size());
  std::array<Number, 1 + kernels::kMostTableAxes> held{};
  for (const Term& term : expression.terms) {
    std::ranges::transform(term.arguments, held.begin(), [&](int argument) { return values[argument]; });
    const std::span arguments(held.data(), term.arguments.size());
    const std::optional<Number> read = leaves(static_cast<int>(values.size()), arguments);
    values.push_back(read ? *read : computed(expression, term, arguments));
  }
  return values;
}

}  // namespace fusejit::tools
