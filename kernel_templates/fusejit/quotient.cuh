// Division by a scale, accurate enough to round the result to a code.
#pragma once

#include <fusejit/pack.cuh>

namespace fusejit::kernels {

// a / b from an approximate 1 / b, corrected by the remainder. An exact quotient comes out exact.
template <class R>
FUSEJIT_DEVICE R quotient(R a, R b, R inverse_b) {
  const R estimate = a * inverse_b;
  const R corrected = fma(fma(-estimate, b, a), inverse_b, estimate);
  // NOLINTNEXTLINE(misc-redundant-expression): it tests for NaN
  return corrected == corrected ? corrected : estimate;  // infinities leave no remainder
}

// a / b rounded to odd, so that rounding it again to a code gives what the exact quotient would.
template <class R>
FUSEJIT_DEVICE R quotient_to_odd(R a, R b, R inverse_b) {
  const R nearest = quotient(a, b, inverse_b);
  const R excess = fma(nearest, b, -a) * a;  // positive when `nearest` is too far from zero
  const auto bits = arch::bits_of(nearest);
  return excess > 0 || excess < 0 ? arch::from_bits((excess > 0 ? bits - 1 : bits) | 1) : nearest;
}

// The power of two that brings `value` near 1: to between 2^-22 and 4, unless it is zero or not finite.
FUSEJIT_DEVICE f32 balancing_power(f32 value) {
  constexpr u32 kExponentBits = 0x7f800000U;
  constexpr u32 kTopExponent = 253U << 23;  // that of 2^126, whose inverse is the smallest normal number
  return arch::from_bits(kTopExponent + (1U << 23) - lesser(arch::bits_of(value) & kExponentBits, kTopExponent));
}

}  // namespace fusejit::kernels
