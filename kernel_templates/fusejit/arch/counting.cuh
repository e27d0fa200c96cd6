// The instructions for counting and selecting: integer atomics in shared memory, integer folds of a warp, and wide
// sends in a cluster. As with arch.cuh, the tests swap this header for a CPU stand-in.
#pragma once

#include <fusejit/arch.cuh>

namespace fusejit::kernels::arch {

// Returns what the word held before.
FUSEJIT_DEVICE u32 fetch_and_add(u32* shared, u32 amount) {
  u32 before;
  asm volatile("atom.shared.add.u32 %0, [%1], %2;"
               : "=r"(before)
               : "r"(shared_address(shared)), "r"(amount)
               : "memory");
  return before;
}

FUSEJIT_DEVICE void raise_to(int* shared, int value) {
  asm volatile("red.shared.max.s32 [%0], %1;" ::"r"(shared_address(shared)), "r"(value) : "memory");
}

// All 32 lanes make each of these two calls together.
FUSEJIT_DEVICE int sum_in_warp(int value) {
#if __CUDA_ARCH__ >= 800
  asm volatile("redux.sync.add.s32 %0, %0, -1;" : "+r"(value));
#else
  for (int mask = 1; mask < kWarp; mask *= 2) value += same_bits<int>(from_partner(same_bits<float>(value), mask));
#endif
  return value;
}

FUSEJIT_DEVICE int largest_in_warp(int value) {
#if __CUDA_ARCH__ >= 800
  asm volatile("redux.sync.max.s32 %0, %0, -1;" : "+r"(value));
#else
  for (int mask = 1; mask < kWarp; mask *= 2) {
    value = greater(value, same_bits<int>(from_partner(same_bits<float>(value), mask)));
  }
#endif
  return value;
}

inline constexpr bool kHasClusters = __CUDA_ARCH__ >= 900;

// As cluster_send(), to an address that is aligned for all the words.
template <int N>
FUSEJIT_DEVICE void cluster_send_words(void* shared, const Array<u32, N>& words, u64* signal, int rank) {
#if __CUDA_ARCH__ >= 900 && FUSEJIT_NVRTC_VERSION >= 1201
  if constexpr (N == 4) {
    asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%1,%2,%3,%4}, [%5];" ::"r"(
                     address_in_block(shared, rank)),
                 "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]), "r"(address_in_block(signal, rank))
                 : "memory");
    return;
  }
#endif
#pragma unroll
  for (int i = 0; i < N; ++i) cluster_send(static_cast<u32*>(shared) + i, words[i], signal, rank);
}

FUSEJIT_DEVICE int bit_width(u32 word) {
  int zeros;
  asm("clz.b32 %0, %1;" : "=r"(zeros) : "r"(word));
  return 32 - zeros;
}

// If either is NaN, the result is the NaN 0x7fffffff.
FUSEJIT_DEVICE float larger_or_nan(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a != a || b != b ? from_bits(0x7fffffffU) : greater(a, b);
#endif
}

// Rounds toward -inf.
FUSEJIT_DEVICE float add_down(float a, float b) {
  asm("add.rm.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

// The value is from 0 to 2^31.
FUSEJIT_DEVICE u32 nearest_whole(float value) {
  u32 whole;
  asm("cvt.rni.u32.f32 %0, %1;" : "=r"(whole) : "f"(value));
  return whole;
}

}  // namespace fusejit::kernels::arch
