// Stores a run of whole packs, one from each lane of a warp, at any address. All lanes then have the same shift, so
// each shift gets code of its own, which takes a fifth of the instructions of store_shifted().
#pragma once

#include <fusejit/access/shifted.cuh>

namespace fusejit::kernels {

// Those bytes of a chunk, in the widest accesses that their places allow.
template <int From, int To>
FUSEJIT_DEVICE void store_part_of_chunk(char* chunk, const u32* words) {
  if constexpr (From < To) {
    constexpr int kFitting = next_power_of_two(To - From + 1) / 2;
    constexpr int kBytes = From == 0 ? kFitting : lesser(From & -From, kFitting);
    const u32 narrow = words[From / 4] >> (From % 4 * 8);
    arch::store<kBytes>(chunk + From, kBytes < 4 ? &narrow : words + From / 4);
    store_part_of_chunk<From + kBytes, To>(chunk, words);
  }
}

// The pack starts `Shift` bytes into the chunk at `to`, and the lane below has the bytes before it. The first lane gets
// the last one's instead, so its first chunk holds both ends of the run.
template <int Shift, class T, int N>
FUSEJIT_DEVICE void store_run_at(char* to, const Pack<T, N>& pack) {
  constexpr int kWords = Pack<T, N>::kWords;
  constexpr int kBytes = Pack<T, N>::kBytes;
  constexpr int kChunk = kChunkBytes<T, N>;
  constexpr int kLead = (Shift + 3) / 4;
  u32 words[kLead + kWords];
#pragma unroll
  for (int i = 0; i < kLead + kWords; ++i) {
    words[i] = i < kLead ? arch::from_lane_below(pack.words[kWords - kLead + i]) : pack.words[i - kLead];
  }
  if constexpr (Shift % 4 != 0) {
#pragma unroll
    for (int i = 0; i < kWords; ++i) words[i] = arch::funnel_left(words[i], words[i + 1], Shift % 4 * 8);
  }
  if (Shift == 0 || lane_index() > 0) {
    arch::store<kChunk>(to, words);
  } else {
    store_part_of_chunk<Shift, kChunk>(to, words);
    store_part_of_chunk<0, Shift>(to + kWarp * kBytes, words);
  }
  if constexpr (kBytes > kChunk) store_words<kBytes - kChunk, kChunk>(to + kChunk, words + kChunk / 4);
}

// The whole warp calls this together. The shift is one of the `Span` bytes from `Least` on.
template <class T, int N, int Least = 0, int Span = kChunkBytes<T, N>>
FUSEJIT_DEVICE void store_run(char* to, const Pack<T, N>& pack) {
  if constexpr (Span == sizeof(T)) {
    store_run_at<Least>(to - Least, pack);
  } else if (arch::ballot((misalignment<T, N>(to) & Span / 2) != 0) == 0) {  // so the compiler knows that all agree
    store_run<T, N, Least, Span / 2>(to, pack);
  } else {
    store_run<T, N, Least + Span / 2, Span / 2>(to, pack);
  }
}

}  // namespace fusejit::kernels
