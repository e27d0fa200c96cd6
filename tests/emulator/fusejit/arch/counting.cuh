// Stands in for kernel_templates/fusejit/arch/counting.cuh.
#pragma once

#include <fusejit/arch.cuh>

namespace fusejit::kernels::arch {

inline u32 fetch_and_add(u32* shared, u32 amount) { return (*shared += amount) - amount; }
inline void raise_to(int* shared, int value) { *shared = greater(*shared, value); }

inline int sum_in_warp(int value) {
  const int* values = from_all_lanes(value);
  int sum = 0;
  for (int lane = 0; lane < kWarp; ++lane) sum += values[lane];
  return sum;
}

inline int largest_in_warp(int value) {
  const int* values = from_all_lanes(value);
  for (int lane = 0; lane < kWarp; ++lane) value = greater(value, values[lane]);
  return value;
}

inline constexpr bool kHasClusters = true;

template <int N>
void cluster_send_words(void* shared, const Array<u32, N>& words, u64* signal, int rank) {
  for (int i = 0; i < N; ++i) cluster_send(static_cast<u32*>(shared) + i, words[i], signal, rank);
}

inline float add_down(float a, float b) {
  const float sum = a + b;
  const float error = fabsf(a) >= fabsf(b) ? b - (sum - a) : a - (sum - b);
  return error < 0 ? nextafterf(sum, -INFINITY) : sum;
}

inline int bit_width(u32 word) { return word == 0 ? 0 : 32 - __builtin_clz(word); }
inline float larger_or_nan(float a, float b) { return isnan(a) || isnan(b) ? from_bits(0x7fffffffU) : greater(a, b); }
inline u32 nearest_whole(float value) { return static_cast<u32>(llrintf(value)); }

}  // namespace fusejit::kernels::arch
