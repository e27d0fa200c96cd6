// h = x + input_bias
#pragma once

#include <fusejit/steps/step.cuh>

namespace fusejit::kernels {

template <class C>
struct InputBias : Step {
  static constexpr Roles tensors() { return role_set(Role::input_bias); }

  FUSEJIT_DEVICE static Real<C> value(const auto& at, const auto& in, int i) {
    return in[i] + input<Role::input_bias>(at, i);
  }
};

}  // namespace fusejit::kernels
