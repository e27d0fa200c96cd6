// Where the residual joins after the first stage: rounds h to the residual's dtype, and stores it as residual_out.
#pragma once

#include <fusejit/steps/step.cuh>

namespace fusejit::kernels {

template <class C>
struct RoundSum : PackStep {
  static constexpr Roles tensors() { return role_set(Role::residual_out); }

  [[nodiscard]] FUSEJIT_DEVICE Outputs<C> apply(const auto& at, const auto& in) const {
    const auto sum = narrow<TypeOf<C, Role::residual>, C::kPack>(evaluated<C>(in).items);
    if constexpr (Has<C, Role::residual_out>) {
      if (stores) store<C, Role::residual_out>(at.args, at.place, sum);
    }
    Outputs<C> values;
#pragma unroll
    for (int i = 0; i < C::kPack; ++i) values[i] = element(sum, i);
    return values;
  }

  // A schedule that takes a pack through this step more than once lets only the last time store, since residual_out
  // may replace the residual.
  bool stores = true;
};

}  // namespace fusejit::kernels
