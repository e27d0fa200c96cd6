// v = v * (1 + mod_scale) + mod_shift
#pragma once

#include <fusejit/steps/step.cuh>

namespace fusejit::kernels {

template <class C>
struct Modulate : Step {
  static constexpr Roles tensors() { return role_set(Role::mod_scale, Role::mod_shift); }
  static constexpr Grain grain(Grain before) { return before == Grain::input ? before : Grain::fine; }

  FUSEJIT_DEVICE static Real<C> value(const auto& at, const auto& in, int i) {
    Real<C> v = in[i];
    if constexpr (Has<C, Role::mod_scale>) v = fma(v, input<Role::mod_scale>(at, i), v);
    if constexpr (Has<C, Role::mod_shift>) v += input<Role::mod_shift>(at, i);
    return v;
  }
};

}  // namespace fusejit::kernels
