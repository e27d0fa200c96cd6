// The last step of every op: rounds v to y's dtype, and stores it.
#pragma once

#include <fusejit/steps/step.cuh>

namespace fusejit::kernels {

template <class C>
struct Store : PackStep {
  static constexpr Roles tensors() { return role_set(Role::y); }

  FUSEJIT_DEVICE static Nothing apply(const auto& at, const auto& in) {
    store<C, Role::y>(at.args, at.place, narrow<TypeOf<C, Role::y>, C::kPack>(evaluated<C>(in).items));
    return {};
  }
};

}  // namespace fusejit::kernels
