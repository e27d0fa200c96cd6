// The functions of common/functions.cuh, on arguments that the host has given one type.
#pragma once

#include <fusejit/expression/lanes.cuh>
#include <fusejit/steps/activate.cuh>

namespace fusejit::kernels::functions {

// Integers wrap around, which C++ allows only for those without a sign.
template <class T>
using Wrapping = Choose<Floating<T>, T, Choose<Same<T, int64>, u64, u32>>;

template <class T>
FUSEJIT_DEVICE Wrapping<T> wrapping(T value) {
  return static_cast<Wrapping<T>>(value);
}

template <class T>
FUSEJIT_DEVICE T magnitude(T a) {
  if constexpr (Floating<T>) {
    return fabs(a);
  } else {
    return a < 0 ? static_cast<T>(-wrapping(a)) : a;
  }
}

// An integer's quotient and remainder by 0 are both 0.
template <class T>
FUSEJIT_DEVICE T quotient_to_zero(T a, T b) {
  if (b == -1) return static_cast<T>(-wrapping(a));
  return b == 0 ? 0 : a / b;
}

template <class T>
FUSEJIT_DEVICE T rest_to_zero(T a, T b) {
  if constexpr (Floating<T>) {
    return ::fmod(a, b);
  } else {
    return b == 0 || b == -1 ? 0 : a % b;
  }
}

// Whether a quotient that is cut towards zero lies above the true one.
template <class T>
FUSEJIT_DEVICE bool was_rounded_up(T a, T b) {
  const T rest = rest_to_zero(a, b);
  return rest != 0 && (rest < 0) != (b < 0);
}

template <class T>
FUSEJIT_DEVICE bool is_nan(T a) {
  return a != a;  // NOLINT(misc-redundant-expression)
}

// NOLINTBEGIN(readability-identifier-naming,bugprone-macro-parentheses)
#define FUSEJIT_FUNCTION(name, Result, parameters, ...) \
  struct name {                                         \
    template <class T>                                  \
    FUSEJIT_DEVICE static Result of parameters {        \
      return static_cast<Result>(__VA_ARGS__);          \
    }                                                   \
  };
#define FUSEJIT_OF_ONE(name, ...) FUSEJIT_FUNCTION(name, T, (T a), __VA_ARGS__)
#define FUSEJIT_OF_TWO(name, ...) FUSEJIT_FUNCTION(name, T, (T a, T b), __VA_ARGS__)
#define FUSEJIT_COMPARISON(name, ...) FUSEJIT_FUNCTION(name, bool, (T a, T b), __VA_ARGS__)
#define FUSEJIT_AS_IN_C(name) FUSEJIT_OF_ONE(name, ::name(a))
#define FUSEJIT_ACTIVATION(name) FUSEJIT_OF_ONE(name, activations::name::of(a))
// clang-format off
FUSEJIT_OF_TWO(add, wrapping(a) + wrapping(b))
FUSEJIT_OF_TWO(sub, wrapping(a) - wrapping(b))
FUSEJIT_OF_TWO(mul, wrapping(a) * wrapping(b))
FUSEJIT_OF_ONE(neg, -wrapping(a))
FUSEJIT_OF_ONE(abs, magnitude(a))
FUSEJIT_OF_TWO(minimum, b < a || is_nan(b) ? b : a)
FUSEJIT_OF_TWO(maximum, a < b || is_nan(b) ? b : a)
FUSEJIT_OF_TWO(remainder, rest_to_zero(a, b) + (was_rounded_up(a, b) ? b : T{0}))
FUSEJIT_OF_TWO(fmod, rest_to_zero(a, b))
FUSEJIT_OF_TWO(floor_div, quotient_to_zero(a, b) - (was_rounded_up(a, b) ? 1 : 0))
FUSEJIT_OF_TWO(trunc_div, quotient_to_zero(a, b))
FUSEJIT_OF_TWO(div, a / b)
FUSEJIT_OF_TWO(pow, ::pow(a, b))
FUSEJIT_OF_ONE(rsqrt, arch::reciprocal_root(a))
FUSEJIT_OF_ONE(round, ::rint(a))
FUSEJIT_AS_IN_C(sqrt) FUSEJIT_AS_IN_C(exp) FUSEJIT_AS_IN_C(exp2) FUSEJIT_AS_IN_C(expm1) FUSEJIT_AS_IN_C(erf)
FUSEJIT_AS_IN_C(log) FUSEJIT_AS_IN_C(log2) FUSEJIT_AS_IN_C(log10) FUSEJIT_AS_IN_C(log1p)
FUSEJIT_AS_IN_C(sin) FUSEJIT_AS_IN_C(cos) FUSEJIT_AS_IN_C(tanh) FUSEJIT_AS_IN_C(atan)
FUSEJIT_AS_IN_C(floor) FUSEJIT_AS_IN_C(ceil) FUSEJIT_AS_IN_C(trunc)
FUSEJIT_ACTIVATION(sigmoid) FUSEJIT_ACTIVATION(silu) FUSEJIT_ACTIVATION(gelu) FUSEJIT_ACTIVATION(gelu_tanh)
FUSEJIT_COMPARISON(eq, a == b)
FUSEJIT_COMPARISON(ne, a != b)
FUSEJIT_COMPARISON(lt, a < b)
FUSEJIT_COMPARISON(le, a <= b)
FUSEJIT_OF_TWO(bit_and, a & b)
FUSEJIT_OF_TWO(bit_or, a | b)
FUSEJIT_OF_TWO(bit_xor, a ^ b)
FUSEJIT_OF_ONE(bit_not, a ^ static_cast<T>(-1))
FUSEJIT_FUNCTION(where, T, (bool condition, T a, T b), condition ? a : b)
// clang-format on
#undef FUSEJIT_ACTIVATION
#undef FUSEJIT_AS_IN_C
#undef FUSEJIT_COMPARISON
#undef FUSEJIT_OF_TWO
#undef FUSEJIT_OF_ONE
#undef FUSEJIT_FUNCTION
// NOLINTEND(readability-identifier-naming,bugprone-macro-parentheses)

}  // namespace fusejit::kernels::functions
