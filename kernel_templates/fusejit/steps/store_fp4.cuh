// Takes the place of Store where y has 4-bit codes, two in a byte.
#pragma once

#include <fusejit/steps/step.cuh>

namespace fusejit::kernels {

// Rounds 2, 4 or 8 values to nearest even, and saturates. The first is in the lowest bits.
template <int N, class R>
FUSEJIT_DEVICE u32 e2m1_word(const R* values) {
  u32 word = 0;
#ifdef FUSEJIT_HAS_E2M1
#pragma unroll
  for (int i = 0; i < N; i += 2) word |= arch::e2m1_pair(values[i], values[i + 1]) << (4 * i);
  return word;
#else
  // The magnitudes 0 to 2, 2 to 4 and 4 to 6 each have even steps, so a code is the least of three lines, of which the
  // last stays between 6 and 7. Adding 2^23 rounds a line's value, and leaves it in the sum's lowest bits. Minima run
  // at half the rate of sums, but from sm_90 on one instruction takes three integers.
  constexpr f32 kRounds = 0x1p23F;
#pragma unroll
  for (int i = N - 1; i >= 0; --i) {
    const auto value = static_cast<f32>(values[i]);
    const f32 size = fabsf(value);
    const u32 low = arch::bits_of(fma(size, 2.0F, kRounds));
    const u32 middle = arch::bits_of(size + (kRounds + 2));
    const u32 high = arch::bits_of(kRounds + 7 - arch::saturate(fma(size, -0.5F, 3.0F)));
    word = arch::funnel_left(arch::bits_of(value), word, 1) * 8 + lesser(lesser(low, middle), high);
  }
  // Each sum also added the bits of 2^23. Those of all but the last two have been shifted out.
  return word - arch::bits_of(kRounds) * 17;
#endif
}

template <class C>
struct StoreFp4 : PackStep {
  static constexpr Roles tensors() { return role_set(Role::y); }

  FUSEJIT_DEVICE static Nothing apply(const auto& at, const Outputs<C>& in) {
    Pack<fp4_e2m1, C::kPack / 2> pack;
#pragma unroll
    for (int i = 0; i < C::kPack; i += 8) pack.words[i / 8] = e2m1_word<lesser(C::kPack, 8)>(in.items + i);
    store<C, Role::y>(at.args, at.place, pack);
    return {};
  }
};

}  // namespace fusejit::kernels
