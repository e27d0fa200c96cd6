// Exchanges between the lanes of a warp. All 32 lanes make each call together.
#pragma once

#include <fusejit/arch.cuh>

namespace fusejit::kernels {

FUSEJIT_DEVICE int lane_index() { return arch::thread_index() & (kWarp - 1); }

template <class Move>
FUSEJIT_DEVICE float move_words(float value, Move move) {
  return arch::from_bits(move(arch::bits_of(value)));
}

template <class Move>
FUSEJIT_DEVICE u64 move_words(u64 bits, Move move) {
  const u64 low = move(static_cast<u32>(bits));
  return low | static_cast<u64>(move(static_cast<u32>(bits >> 32))) << 32;
}

template <class Move>
FUSEJIT_DEVICE double move_words(double value, Move move) {
  return arch::from_bits(move_words(arch::bits_of(value), move));
}

template <class T>
FUSEJIT_DEVICE T from_lane(T value, int lane) {
  return move_words(value, [lane](u32 word) { return arch::shuffle(word, lane); });
}

template <class T>
FUSEJIT_DEVICE T from_partner(T value, int mask) {
  return move_words(value, [mask](u32 word) { return arch::shuffle_xor(word, mask); });
}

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

template <class Real>
FUSEJIT_DEVICE Real sum_of_lanes(Real value, int lanes) {
  return butterfly(value, lanes, [](Real mine, int mask) { return mine + from_partner(mine, mask); });
}

// Ignores NaN.
template <class Real>
FUSEJIT_DEVICE Real max_of_lanes(Real value, int lanes) {
  return butterfly(value, lanes, [](Real mine, int mask) { return fmax(mine, from_partner(mine, mask)); });
}

}  // namespace fusejit::kernels
