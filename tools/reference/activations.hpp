// The activations and the gate of docs/ops.md, in float64.
#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>

#include "runtime/spec/scalars.hpp"

namespace fusejit::tools {

inline double activate(Activation activation, double v) {
  switch (activation) {
    case Activation::gelu_tanh:
      return 0.5 * v * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (v + 0.044715 * v * v * v)));
    case Activation::gelu:
      return 0.5 * v * std::erfc(-v / std::numbers::sqrt2);
    case Activation::silu:
      return v / (1 + std::exp(-v));
    case Activation::relu:
      return v < 0 ? 0 : v;
    case Activation::sigmoid:
      return 1 / (1 + std::exp(-v));
    case Activation::relu2:
      return v < 0 ? 0 : v * v;
    case Activation::quick_gelu:
      return v / (1 + std::exp(-1.702 * v));
    case Activation::none:
      return v;
  }
  detail::refuse_unnamed(activation);
}

inline double gated(Activation activation, const detail::Scalars& scalars, double gate, double v) {
  const double limit = scalars.gate_limit;
  return activate(activation, std::min(gate, limit)) * (std::clamp(v, -limit, limit) + scalars.up_offset);
}

}  // namespace fusejit::tools
