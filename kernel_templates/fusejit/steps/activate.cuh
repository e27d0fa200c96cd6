// v = activation(v)
#pragma once

#include <fusejit/steps/step.cuh>

namespace fusejit::kernels {

// There is a struct for each value of the public enum Activation, under the same name.
namespace activations {

inline constexpr double kSlope = -2 * 0.7978845608028654 * kLog2E;  // 0.79… is sqrt(2 / pi)

// v / (1 + 2^exponent). Unlike a form with tanh, it keeps its relative accuracy in the negative tail.
template <class R>
FUSEJIT_DEVICE R times_sigmoid(R v, R exponent) {
  return v * arch::reciprocal(1 + arch::power_of_two(exponent));
}

// The chance that a standard normal value is below v. 1 + erf() would cancel in the negative tail, which fp8 resolves.
FUSEJIT_DEVICE double normal_below(double v) { return 0.5 * erfc(v * -0.7071067811865476); }

// The tail's log2 is a polynomial in |v|, fitted up to 6.5 and falling ever after. The tail is within 2e-5 of itself
// up to 4, and within 2e-4 up to 6.5.
FUSEJIT_DEVICE float normal_below(float v) {
  const float a = fabsf(v);
  const float high = fma(fma(fma(-1.5441484e-6F, a, 5.6097746e-5F), a, -8.9071301e-4F), a, 8.36904626e-3F);
  const float low = fma(fma(fma(high, a, -5.37180267e-2F), a, -0.458662599F), a, -1.15118778F);
  const float tail = arch::power_of_two(fma(low, a, -1.0F));
  return v < 0 ? tail : 1 - tail;
}

#define FUSEJIT_ACTIVATION(name, ...)                       \
  struct name { /* NOLINT(readability-identifier-naming) */ \
    template <class R>                                      \
    FUSEJIT_DEVICE static R of(R v) {                       \
      return __VA_ARGS__;                                   \
    }                                                       \
  };
// clang-format off
FUSEJIT_ACTIVATION(none, v)
FUSEJIT_ACTIVATION(gelu_tanh, times_sigmoid(v, v * fma(v * v, static_cast<R>(kSlope * 0.044715), static_cast<R>(kSlope))))
FUSEJIT_ACTIVATION(gelu, v * normal_below(v))
FUSEJIT_ACTIVATION(silu, times_sigmoid(v, v * static_cast<R>(-kLog2E)))
FUSEJIT_ACTIVATION(relu, greater(v, R{0}))
FUSEJIT_ACTIVATION(sigmoid, times_sigmoid(R{1}, v * static_cast<R>(-kLog2E)))
FUSEJIT_ACTIVATION(relu2, relu::of(v) * relu::of(v))
FUSEJIT_ACTIVATION(quick_gelu, times_sigmoid(v, v * static_cast<R>(-1.702 * kLog2E)))
// clang-format on
#undef FUSEJIT_ACTIVATION

}  // namespace activations

template <class C, class Function>
struct Activate : Step {
  static constexpr Grain grain(Grain before) { return Same<Function, activations::relu> ? before : Grain::fine; }

  FUSEJIT_DEVICE static Real<C> value(const auto& /*at*/, const auto& in, int i) {
    return Function::template of<Real<C>>(in[i]);
  }
};

}  // namespace fusejit::kernels
