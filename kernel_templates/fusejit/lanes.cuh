// Exchanges between the lanes of a warp. All 32 lanes make each call together.
#pragma once

#include <fusejit/arch.cuh>

namespace fusejit::kernels {

FUSEJIT_DEVICE int lane_index() { return arch::thread_index() & (kWarp - 1); }

using arch::from_lane;
using arch::from_partner;

// Folds each aligned run of `lanes` lanes (a power of two) with `fold(value, partner mask)`. A
// commutative fold leaves the same bits in every lane of the run.
template <class T, class Fold>
FUSEJIT_DEVICE T butterfly(T value, int lanes, Fold fold) {
#pragma unroll
  for (int mask = 1; mask < kWarp; mask *= 2) {
    if (mask < lanes) value = fold(value, mask);
  }
  return value;
}

// A butterfly as well. Without a lambda, it compiles faster.
template <class Real>
FUSEJIT_DEVICE Real sum_of_lanes(Real value, int lanes) {
#pragma unroll
  for (int mask = 1; mask < kWarp; mask *= 2) {
    if (mask < lanes) value += from_partner(value, mask);
  }
  return value;
}

}  // namespace fusejit::kernels
