// Ends the first stage: rounds h to the type that schedules hold it in, and stores it as residual_out.
#pragma once

#include <fusejit/steps/step.cuh>

namespace fusejit::kernels {

template <class C>
struct Hold : PackStep {
  // After a first norm, the sum comes later: see round_sum.cuh.
  static constexpr Roles tensors() { return Has<C, Role::input_norm_weight> ? 0 : role_set(Role::residual_out); }

  FUSEJIT_DEVICE static Held<C> apply(const auto& at, const auto& in) {
    Real<C> h[C::kPack * kHalves<C>];
#pragma unroll
    for (int i = 0; i < C::kPack * kHalves<C>; ++i) h[i] = in[i];
    Held<C> held{{narrow<typename C::Held, C::kPack>(h)}};
    if constexpr (C::kGated) held.halves[1] = narrow<typename C::Held, C::kPack>(h + C::kPack);
    if constexpr ((C::kTensors & tensors()) != 0) {
      store<C, Role::residual_out>(at.args, at.place, held.halves[0]);
      if constexpr (C::kGated) store<C, Role::residual_out>(at.args, at.place, held.halves[1], 1);
    }
    return held;
  }
};

}  // namespace fusejit::kernels
