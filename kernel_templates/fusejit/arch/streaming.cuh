// The instructions that keep copies into shared memory in flight while a block computes. As with arch.cuh, the tests
// swap this header for a CPU stand-in.
#pragma once

#include <fusejit/arch.cuh>

namespace fusejit::kernels::arch {

FUSEJIT_DEVICE void warp_barrier() { __syncwarp(); }

// For the block's first warps alone.
template <int Threads>
FUSEJIT_DEVICE void barrier_of_first() {
  asm volatile("bar.sync 1, %0;" ::"n"(Threads) : "memory");
}

// Marks reads that may come before wait_for_predecessor(): of memory that no running kernel writes, or by peek().
FUSEJIT_DEVICE auto before_wait(const auto& reads) { return reads(); }

// A load of 1, 2 or 4 bytes that leaves nothing in L1, where a later load could find it stale.
template <int Bytes>
FUSEJIT_DEVICE u32 peek(const void* from) {
  u32 word;
  if constexpr (Bytes == 4) {
    asm volatile("ld.relaxed.gpu.global.b32 %0, [%1];" : "=r"(word) : "l"(from) : "memory");
  } else if constexpr (Bytes == 2) {
    asm volatile("ld.relaxed.gpu.global.u16 %0, [%1];" : "=r"(word) : "l"(from) : "memory");
  } else {
    asm volatile("ld.relaxed.gpu.global.u8 %0, [%1];" : "=r"(word) : "l"(from) : "memory");
  }
  return word;
}

// A thread's own copies. They form groups, which end in order.

inline constexpr bool kCopiesInBackground = __CUDA_ARCH__ >= 800;

// 16 bytes, which are zeros unless `reads`. Memory is slow to give less than a cache line, so a copy whose neighbours
// go to other blocks should fetch the whole line into L2.
template <bool FetchesCacheLine>
FUSEJIT_DEVICE void copy_or_clear(char* shared, const char* from, bool reads) {
  if constexpr (FetchesCacheLine) {
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(shared_address(shared)), "l"(from),
                 "r"(reads ? 16 : 0)
                 : "memory");
  } else {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(shared)), "l"(from),
                 "r"(reads ? 16 : 0)
                 : "memory");
  }
}

FUSEJIT_DEVICE void end_copy_group() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

template <int Latest>
FUSEJIT_DEVICE void wait_for_groups_but() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(Latest) : "memory");
#endif
}

// The copy engine, from sm_90 on. A signal is a word of shared memory that works in rounds. A round ends when all the
// parties have arrived, and the bytes that they announced have been copied.

inline constexpr bool kHasCopyEngine = __CUDA_ARCH__ >= 900;

FUSEJIT_DEVICE void open_signal(u64* signal, int parties) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(signal)), "r"(parties) : "memory");
}

// Shows the copy engine the signals that the thread has opened.
FUSEJIT_DEVICE void publish_signals() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

FUSEJIT_DEVICE void arrive(u64* signal) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(signal)) : "memory");
}

FUSEJIT_DEVICE void arrive_announcing(u64* signal, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(signal)), "r"(bytes)
               : "memory");
}

// The round before must have ended, and the round after must not.
FUSEJIT_DEVICE void wait_for_round(u64* signal, int round) {
  u32 ended;
  do {
    asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.b32 %0, 1, 0, p;}"
                 : "=r"(ended)
                 : "r"(shared_address(signal)), "r"(round & 1)
                 : "memory");
  } while (ended == 0);
}

// Both addresses and the size are multiples of 16.
FUSEJIT_DEVICE void copy_in_bulk(char* shared, const char* from, int bytes, u64* signal) {
#if FUSEJIT_NVRTC_VERSION >= 1208
#define FUSEJIT_BULK_COPY "cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes"
#else
#define FUSEJIT_BULK_COPY "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
#endif
  asm volatile(FUSEJIT_BULK_COPY " [%0], [%1], %2, [%3];" ::"r"(shared_address(shared)), "l"(from), "r"(bytes),
               "r"(shared_address(signal))
               : "memory");
#undef FUSEJIT_BULK_COPY
}

FUSEJIT_DEVICE void prefetch_in_bulk(const char* from, int bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
}

}  // namespace fusejit::kernels::arch
