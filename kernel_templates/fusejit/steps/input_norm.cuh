// h = rms(h) * (weight_offset + input_norm_weight), rounded to x's dtype.
#pragma once

#include <fusejit/steps/normalize.cuh>

namespace fusejit::kernels {

template <class C>
struct InputNorm : Step {
  using R = Real<C>;
  using Part = Squares<R>;

  static constexpr Roles tensors() { return role_set(Role::input_norm_weight); }

  FUSEJIT_DEVICE void finish(const Arguments& args, const Part& total, i64 count, i64 index, bool /*reports*/) {
    factor = Normalize<C, Norm::rms, Statistics::exact>::conclude(args, total, count, index, false).factor;
  }

  [[nodiscard]] FUSEJIT_DEVICE R value(const auto& at, const auto& in, int i) const {
    const R weight = scalars<C>(at.args).weight_offset + input<Role::input_norm_weight>(at, i);
    return round_through<TypeOf<C, Role::x>, R>(in[i] * factor * weight);
  }

  R factor;
};

}  // namespace fusejit::kernels
