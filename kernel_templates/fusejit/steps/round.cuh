// Rounds v to x's dtype, for round_before_weight.
#pragma once

#include <fusejit/steps/step.cuh>

namespace fusejit::kernels {

template <class C>
struct Round : Step {
  static constexpr Grain grain(Grain /*before*/) { return Grain::rounded; }

  FUSEJIT_DEVICE static Real<C> value(const auto& /*at*/, const auto& in, int i) {
    return round_through<TypeOf<C, Role::x>, Real<C>>(in[i]);
  }
};

}  // namespace fusejit::kernels
