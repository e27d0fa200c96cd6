// Stands in for kernel_templates/fusejit/arch.cuh, so that every other template runs unchanged on the CPU.
#pragma once

#include <math.h>  // NOLINT(modernize-deprecated-headers): device code uses the global overloads

#include <cstring>
#include <fusejit/basics.cuh>
#include <fusejit/soft_float.cuh>

#include "tests/emulator/fibers.hpp"

#define FUSEJIT_DEVICE inline
#define FUSEJIT_ARGUMENT const
#define FUSEJIT_KERNEL(threads, blocks) void

namespace fusejit::kernels::arch {

using emulator::block_barrier;
using emulator::block_index;
using emulator::block_threads;
using emulator::grid_blocks;

using emulator::shared_memory;
using emulator::thread_index;

// As from sm_100 on. For an older GPU, such an access stands for two of 16 bytes.
inline constexpr int kWidestAccess = 32;

template <int Bytes>
void load(u32* words, const void* from) {
  emulator::check_global_access(from, Bytes);
  words[0] = 0;
  std::memcpy(words, from, Bytes);
}

template <int Bytes>
void store(void* to, const u32* words) {
  emulator::check_global_access(to, Bytes);
  std::memcpy(to, words, Bytes);
}

template <int Bytes>
void copy_to_shared(u32* shared, const void* from) {
  emulator::check_global_access(from, Bytes);
  std::memcpy(shared, from, Bytes);  // for the sanitizers
  emulator::hide_until_wait(shared, Bytes);
}
using emulator::wait_for_copies;

// It may come before the dependency wait. The read is for ASan to check the address.
inline void prefetch_to_l2(const void* from) {
  [[maybe_unused]] const char byte = *static_cast<const volatile char*>(from);
}

// The values of all 32 lanes.
template <class T>
const T* from_all_lanes(const T& value) {
  return static_cast<const T*>(emulator::exchange_in_warp(&value, sizeof value));
}
template <class T>
T from_lane(T value, int lane) {
  return from_all_lanes(value)[lane];
}
template <class T>
T from_partner(T value, int mask) {
  return from_lane(value, (thread_index() % kWarp) ^ mask);
}
inline u32 shuffle_up(u32 word) { return from_lane(word, greater(thread_index() % kWarp - 1, 0)); }
inline u32 from_lane_below(u32 word) { return from_lane(word, (thread_index() + kWarp - 1) % kWarp); }

inline u32 ballot(bool vote) {
  const u32* votes = from_all_lanes(vote ? 1U : 0U);
  u32 mask = 0;
  for (int lane = 0; lane < kWarp; ++lane) mask |= votes[lane] << lane;
  return mask;
}

// A signal counts the bytes that have arrived.
template <int Signals>
void cluster_open(u64* signals) {
  for (int i = 0; i < Signals; ++i) signals[i] = 0;
  emulator::cluster_barrier();
}
inline void cluster_send(void* shared, u32 word, u64* signal, int rank) {
  *static_cast<u32*>(emulator::in_cluster_block(shared, rank)) = word;
  *static_cast<u32*>(emulator::in_cluster_block(signal, rank)) += sizeof word;
}
inline void cluster_receive(u64* signal, int bytes) {
  emulator::wait_for_exactly(reinterpret_cast<u32*>(signal), bytes);
}

inline void fence() {}
inline void set_signal(u32* word, u32 value) { store<4>(word, &value); }
inline void increment_signal(u32* word) { set_signal(word, *word + 1); }
using emulator::poll;

inline void wait_for_predecessor() { emulator::pass_dependency_wait(); }
inline void release_successor() {}
inline void sleep_for(int /*cycles*/) {}
template <class Parameters>
void prefetch_parameters(const Parameters& /*parameters*/) {}

template <class To, class From>
To same_bits(From from) {
  return __builtin_bit_cast(To, from);
}
inline int trailing_zeros(u32 word) { return __builtin_ctz(word); }
inline u32 bits_of(float value) { return __builtin_bit_cast(u32, value); }
inline u64 bits_of(double value) { return __builtin_bit_cast(u64, value); }
inline float from_bits(u32 bits) { return __builtin_bit_cast(float, bits); }
inline double from_bits(u64 bits) { return __builtin_bit_cast(double, bits); }
inline u32 multiply_high(u32 a, u32 b) { return static_cast<u32>(static_cast<u64>(a) * b >> 32); }
inline u64 multiply_high(u64 a, u64 b) { return static_cast<u64>(static_cast<__uint128_t>(a) * b >> 64); }
inline int opaque(int value) { return value; }
inline u32 select(bool first, u32 a, u32 b) { return first ? a : b; }
inline u32 funnel_left(u32 low, u32 high, int bits) {
  return static_cast<u32>((static_cast<u64>(high) << 32 | low) << bits >> 32);
}
inline u32 funnel_right(u32 low, u32 high, int bits) {
  return static_cast<u32>((static_cast<u64>(high) << 32 | low) >> bits);
}

inline float f16_to_float(u16 bits) {
  const u32 magnitude = bits & 0x7fffU;
  const float value =
      magnitude >= 0x7c00U ? from_bits(magnitude << 13 | 0x7f800000U) : from_bits(magnitude << 13) * 0x1p112F;
  return (bits & 0x8000U) != 0 ? -value : value;
}

inline u32 f16_pair(float first, float second) {
  return round_float_bits<5, 10, 0x7c00>(bits_of(first)) | round_float_bits<5, 10, 0x7c00>(bits_of(second)) << 16;
}
inline u32 bf16_pair(float first, float second) { return soft_bf16(bits_of(first)) | soft_bf16(bits_of(second)) << 16; }
inline u32 e4m3_pair(float first, float second) { return soft_e4m3(bits_of(first)) | soft_e4m3(bits_of(second)) << 8; }
inline u32 e5m2_pair(float first, float second) { return soft_e5m2(bits_of(first)) | soft_e5m2(bits_of(second)) << 8; }

template <class Real>
Real clamp(Real value, Real low, Real high) {
  return lesser(greater(value, low), high);
}

inline float saturate(float value) { return fminf(fmaxf(value, 0), 1); }
template <class Real>
Real larger_magnitude(Real peak, Real value) {
  return from_bits(greater(bits_of(peak), bits_of(value) << 1 >> 1));
}

inline u32 int8_pair(float first, float second) {
  const auto code = [](float value) {
    return isnan(value) ? 0U : static_cast<u32>(lrint(clamp(value, -128.0F, 127.0F))) & 0xffU;
  };
  return code(first) | code(second) << 8;
}

template <class Real>
Real power_of_two(Real exponent) {
  return exp2(exponent);
}
inline double reciprocal(double value) { return 1 / value; }
// As the instruction does, it takes a subnormal value or result for zero.
inline float reciprocal(float value) {
  const auto flushed = [](float number) { return fpclassify(number) == FP_SUBNORMAL ? number * 0 : number; };
  return flushed(1 / flushed(value));
}
template <class Real>
Real reciprocal_root(Real value) {
  return 1 / sqrt(value);
}

}  // namespace fusejit::kernels::arch
