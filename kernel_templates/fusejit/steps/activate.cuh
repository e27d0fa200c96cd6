// v = activation(v)
#pragma once

#include <fusejit/steps/step.cuh>

namespace fusejit::kernels {

// There is a struct for each value of the public enum Activation, under the same name.
namespace activations {

inline constexpr double kLog2E = 1.4426950408889634;

// v / (1 + 2^exponent). Unlike a form with tanh, it keeps its relative accuracy in the negative tail.
template <class R>
FUSEJIT_DEVICE R times_sigmoid(R v, R exponent) {
  return v * arch::reciprocal(1 + arch::power_of_two(exponent));
}

// NOLINTBEGIN(readability-identifier-naming)
struct none {
  template <class R>
  FUSEJIT_DEVICE static R of(R v) {
    return v;
  }
};

struct gelu_tanh {
  template <class R>
  FUSEJIT_DEVICE static R of(R v) {
    constexpr double kLinear = -2 * 0.7978845608028654 * kLog2E;  // 0.79… is sqrt(2 / pi)
    return times_sigmoid(v, v * fma(v * v, static_cast<R>(kLinear * 0.044715), static_cast<R>(kLinear)));
  }
};

struct gelu {
  template <class R>
  FUSEJIT_DEVICE static R of(R v) {
    const R half = v * R{0.5};
    return fma(half, erf(v * static_cast<R>(0.7071067811865476)), half);
  }
};

struct silu {
  template <class R>
  FUSEJIT_DEVICE static R of(R v) {
    return times_sigmoid(v, v * static_cast<R>(-kLog2E));
  }
};

struct relu {
  template <class R>
  FUSEJIT_DEVICE static R of(R v) {
    return greater(v, R{0});
  }
};

struct sigmoid {
  template <class R>
  FUSEJIT_DEVICE static R of(R v) {
    return times_sigmoid(R{1}, v * static_cast<R>(-kLog2E));
  }
};

struct relu2 {
  template <class R>
  FUSEJIT_DEVICE static R of(R v) {
    const R positive = relu::of(v);
    return positive * positive;
  }
};

struct quick_gelu {
  template <class R>
  FUSEJIT_DEVICE static R of(R v) {
    return times_sigmoid(v, v * static_cast<R>(-1.702 * kLog2E));
  }
};
// NOLINTEND(readability-identifier-naming)

}  // namespace activations

template <class C, class Function>
struct Activate : Step {
  static constexpr Grain grain(Grain before) { return Same<Function, activations::relu> ? before : Grain::fine; }

  FUSEJIT_DEVICE static Real<C> value(const auto& /*at*/, const auto& in, int i) {
    return Function::template of<Real<C>>(in[i]);
  }
};

}  // namespace fusejit::kernels
