// Packs at any address that their element type allows. Each thread gets the same elements as it would in
// an aligned tensor, which is what makes results independent of alignment. No other byte is touched.
#pragma once

#include <fusejit/access/elements.cuh>
#include <fusejit/lanes.cuh>

namespace fusejit::kernels {

template <class T, int N>
inline constexpr int kChunkBytes = lesser(Pack<T, N>::kBytes, 16);

template <class T, int N>
FUSEJIT_DEVICE int misalignment(const char* address) {
  return static_cast<int>(reinterpret_cast<u64>(address) & (kChunkBytes<T, N> - 1));
}

template <class T, int N>
FUSEJIT_DEVICE void store_chunks(char* to, const Pack<T, N>& pack) {
  store_words<Pack<T, N>::kBytes, kChunkBytes<T, N>>(to, pack.words);
}

// The next two are for tensors that are rarely misaligned. They then go element by element, which compiles a quarter
// faster than shifting.
template <class T, int N>
FUSEJIT_DEVICE Pack<T, N> load_if_aligned(const char* from, int count) {
  if (count != N || misalignment<T, N>(from) != 0) return load_elements<T, N>(from, count);
  Pack<T, N> pack;
  load_words<Pack<T, N>::kBytes, kChunkBytes<T, N>>(pack.words, from);
  return pack;
}

// For a parameter beside shifted streams. Its misaligned packs take a loop, since the assembler would predicate
// anything shorter than that, and every aligned pack would pay for those instructions.
template <class T, int N>
FUSEJIT_DEVICE Pack<T, N> load_likely_aligned(const char* from, int count) {
  constexpr int kSize = sizeof(T);
  constexpr int kLast = Pack<T, N>::kWords - 1;
  if constexpr (kSize == 2 && N > 1) {
    if (count == N && misalignment<T, N>(from) != 0) {
      Pack<T, N> pack{};
#pragma unroll 1
      for (int at = 0; at < N * kSize; at += 2 * kSize) {
#pragma unroll
        for (int i = 0; i < kLast; ++i) pack.words[i] = pack.words[i + 1];
        pack.words[kLast] = load_elements<T, 2>(from + at, 2).words[0];
      }
      return pack;
    }
  }
  return load_if_aligned<T, N>(from, count);
}

template <class T, int N>
FUSEJIT_DEVICE void store_if_aligned(char* to, const Pack<T, N>& pack) {
  if (misalignment<T, N>(to) == 0) {
    store_chunks(to, pack);
  } else {
    store_elements(to, pack, [](int /*i*/) { return true; });
  }
}

// A pack that is being loaded. One of 16-bit elements may start in the middle of a word, so it comes as all but one
// of its words, and two elements.
template <class T, int N>
struct ShiftedPack {
  Pack<T, N> rest;  // its last word is only the last element
  u32 spare;        // the element before the whole words, or the one after them
  bool mid_word;    // it is before

  // Waits for the loads.
  FUSEJIT_DEVICE operator Pack<T, N>() const {
    constexpr int kLast = Pack<T, N>::kWords - 1;
    Pack<T, N> result = rest;
    if constexpr (sizeof(T) == 2) {
      u32 before = spare << 16;
#pragma unroll
      for (int i = 0; i < kLast; ++i) {
        result.words[i] = arch::funnel_left(before, rest.words[i], mid_word ? 16 : 0);
        before = rest.words[i];
      }
      result.words[kLast] = arch::funnel_right(mid_word ? before : spare << 16, rest.words[kLast], 16);
    }
    return result;
  }
};

// Starts loading `count` elements, 1 to N; the others are zero. Narrow loads cost little here: those of a
// warp share their cache lines. `alike` is an address with the misalignment of `from`.
template <class T, int N>
FUSEJIT_DEVICE ShiftedPack<T, N> load_shifted(const char* from, const char* alike, int count) {
  if constexpr (sizeof(T) != 2) {
    return {load_if_aligned<T, N>(from, count), 0, false};
  } else {
    constexpr int kLast = Pack<T, N>::kWords - 1;
    ShiftedPack<T, N> loading;
    if (count == N) {
      const int shift = static_cast<int>(reinterpret_cast<u64>(alike) & 2);
      if constexpr (kLast > 0) load_words<4 * kLast, 4>(loading.rest.words, from + shift);
      arch::load<2>(&loading.spare, from + (2 - shift) * 2 * kLast);
      arch::load<2>(loading.rest.words + kLast, from + 4 * kLast + 2);
      loading.mid_word = shift != 0;
    } else {
      loading.rest = load_elements<T, N>(from, count);
      loading.spare = loading.rest.words[kLast];
      loading.rest.words[kLast] = 0;
      loading.mid_word = false;
    }
    return loading;
  }
}

// Drops the first Count of `Words` words if `drop` is set.
template <int Count, int Words>
FUSEJIT_DEVICE void drop_words(u32* words, bool drop) {
#pragma unroll
  for (int i = 0; i + Count < Words; ++i) words[i] = arch::select(drop, words[i + Count], words[i]);
}

// Stores the aligned chunks that a pack starts in, `shift` bytes after their start. The lane below has the
// bytes that come first.
template <class T, int N>
FUSEJIT_DEVICE void store_shifted_chunks(char* to, const Pack<T, N>& pack, int shift, bool stores) {
  constexpr int kWords = Pack<T, N>::kWords;
  constexpr int kChunk = kChunkBytes<T, N>;
  constexpr int kLead = kChunk / 4;
  u32 words[kLead + kWords];
#pragma unroll
  for (int i = 0; i < kLead; ++i) words[i] = arch::shuffle_up(pack.words[kWords - kLead + i]);
#pragma unroll
  for (int i = 0; i < kWords; ++i) words[kLead + i] = pack.words[i];

  // After these, the chunks start in the first word, or just after it.
  if constexpr (kLead > 2) drop_words<2, kLead + kWords>(words, (shift & 8) == 0);
  if constexpr (kLead > 1) drop_words<1, kWords + 2>(words, (shift & 4) == 0);
#pragma unroll
  for (int i = 0; i < kWords; ++i) {
    words[i] = sizeof(T) < 4 ? arch::funnel_left(words[i], words[i + 1], (shift & 3) * 8) : words[i + 1];
  }
  if (stores) store_words<Pack<T, N>::kBytes, kChunk>(to - shift, words);
}

// Stores the first `count` elements, 0 to N. Narrow stores would each go to L2, so a lane writes whole chunks
// where it can. The whole warp calls this together; `follows` says that the lane below has the pack before.
template <class T, int N>
FUSEJIT_DEVICE void store_shifted(char* to, const Pack<T, N>& pack, int count, bool follows) {
  constexpr int kSize = sizeof(T);
  u32 left = (1U << count) - 1;  // a bit for each element that is still to store
  if constexpr (N * kSize >= 4) {
    const int shift = misalignment<T, N>(to);
    const int head = N - shift / kSize;
    const u32 head_bits = (1U << head) - 1;
    const bool stores = count >= head && (follows || shift == 0);
    store_shifted_chunks(to, pack, shift, stores);
    if (stores) left &= ~head_bits;
    if ((arch::ballot(stores && follows) >> lane_index() & 2U) != 0) left &= head_bits;
  }
  if (left != 0) store_elements(to, pack, [&](int i) { return (left >> i & 1U) != 0; });
}

}  // namespace fusejit::kernels
