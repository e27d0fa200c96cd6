// The user's expression, which the host renders as the config's function epilogue().
#pragma once

#include <fusejit/steps/step.cuh>

namespace fusejit::kernels {

template <class C>
struct Epilogue : Step {
  FUSEJIT_DEVICE static Real<C> value(const auto& at, const auto& in, int i) {
    return C::template epilogue<Real<C>>(in[i], scalars<C>(at.args).epilogue.items);
  }
};

}  // namespace fusejit::kernels
