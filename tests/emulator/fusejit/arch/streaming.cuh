// Stands in for kernel_templates/fusejit/arch/streaming.cuh.
#pragma once

#include <fusejit/arch.cuh>

namespace fusejit::kernels::arch {

inline void warp_barrier() { from_all_lanes(0); }

template <int Threads>
void barrier_of_first() {
  emulator::barrier_of_first(Threads);
}

struct EarlyReads {
  EarlyReads() { emulator::allow_early_reads(true); }
  ~EarlyReads() { emulator::allow_early_reads(false); }
};

auto before_wait(const auto& reads) {
  const EarlyReads allowed;
  return reads();
}

template <int Bytes>
u32 peek(const void* from) {
  u32 word = 0;
  load<Bytes>(&word, from);
  return word;
}

inline constexpr bool kCopiesInBackground = true;

template <bool FetchesCacheLine>
void copy_or_clear(char* shared, const char* from, bool reads) {
  auto* const words = reinterpret_cast<u32*>(shared);
  std::memset(words, 0, 16);
  if (reads) load<16>(words, from);
  emulator::hide_until_wait(shared, 16);
}

using emulator::end_copy_group;

template <int Latest>
void wait_for_groups_but() {
  emulator::wait_for_groups_but(Latest);
}

inline constexpr bool kHasCopyEngine = true;

using emulator::open_signal;
using emulator::wait_for_round;
inline void publish_signals() {}
inline void arrive(u64* signal) { emulator::arrive(signal, 0); }
inline void arrive_announcing(u64* signal, int bytes) { emulator::arrive(signal, bytes); }

inline void copy_in_bulk(char* shared, const char* from, int bytes, u64* signal) {
  emulator::check_global_access(from, 16);
  emulator::check_global_access(from + bytes, 16);
  std::memcpy(shared, from, bytes);
  emulator::hide_until_round(shared, bytes, signal);
}

inline void prefetch_in_bulk(const char* from, int bytes) {
  prefetch_to_l2(from);
  prefetch_to_l2(from + bytes - 1);
}

}  // namespace fusejit::kernels::arch
