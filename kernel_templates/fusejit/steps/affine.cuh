// v = v * (weight_offset + weight) + bias
#pragma once

#include <fusejit/steps/step.cuh>

namespace fusejit::kernels {

template <class C>
struct Affine : Step {
  static constexpr Roles tensors() { return role_set(Role::weight, Role::bias); }
  static constexpr Grain grain(Grain before) {
    if (before == Grain::input || before == Grain::fine) return before;
    return Has<C, Role::bias> ? Grain::fine : Grain::scaled;
  }

  FUSEJIT_DEVICE static Real<C> value(const auto& at, const auto& in, int i) {
    Product<Real<C>> v{in[i]};
    if constexpr (Has<C, Role::weight>) {
      // A row pays for the offset's product once, and it is exact for the offsets that models have: 0 and 1.
      v.factor = fma(input<Role::weight>(at, i), v.factor, scalars<C>(at.args).weight_offset * v.factor);
    }
    if constexpr (Has<C, Role::bias>) {
      return fma(v.value, v.factor, input<Role::bias>(at, i));
    } else {
      return v;
    }
  }
};

}  // namespace fusejit::kernels
