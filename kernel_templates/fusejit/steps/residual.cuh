// h = x_gate * h + residual_alpha * residual
#pragma once

#include <fusejit/steps/step.cuh>

namespace fusejit::kernels {

template <class C>
struct Residual : Step {
  static constexpr Roles tensors() { return role_set(Role::x_gate, Role::residual); }

  FUSEJIT_DEVICE static Real<C> value(const auto& at, const auto& in, int i) {
    Real<C> h = in[i];
    if constexpr (Has<C, Role::x_gate>) h *= input<Role::x_gate>(at, i);
    if constexpr (Has<C, Role::residual>) h = fma(scalars<C>(at.args).residual_alpha, input<Role::residual>(at, i), h);
    return h;
  }
};

}  // namespace fusejit::kernels
