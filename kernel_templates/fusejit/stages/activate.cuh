#pragma once

#include <fusejit/config.cuh>

namespace fusejit::kernels {

inline constexpr double kLog2E = 1.4426950408889634;

// v / (1 + 2^exponent). Unlike a form with tanh, it keeps its relative accuracy in the negative tail.
template <class R>
FUSEJIT_DEVICE R times_sigmoid(R v, R exponent) {
  return v * arch::reciprocal(1 + arch::power_of_two(exponent));
}

template <Activation Kind, class R>
FUSEJIT_DEVICE R activate(R v) {
  if constexpr (Kind == Activation::gelu_tanh) {
    constexpr double kLinear = -2 * 0.7978845608028654 * kLog2E;  // 0.79… is sqrt(2 / pi)
    return times_sigmoid(v, v * fma(v * v, static_cast<R>(kLinear * 0.044715), static_cast<R>(kLinear)));
  } else if constexpr (Kind == Activation::gelu) {
    const R half = v * R{0.5};
    return fma(half, erf(v * static_cast<R>(0.7071067811865476)), half);
  } else if constexpr (Kind == Activation::silu) {
    return times_sigmoid(v, v * static_cast<R>(-kLog2E));
  } else if constexpr (Kind == Activation::relu) {
    return greater(v, R{0});
  } else {
    return v;
  }
}

}  // namespace fusejit::kernels
