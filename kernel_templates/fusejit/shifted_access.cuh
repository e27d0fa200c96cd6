// Packs at any address that their element type allows. Each thread gets the same elements as it would in
// an aligned tensor, which is what makes results independent of alignment. No other byte is touched.
#pragma once

#include <fusejit/lanes.cuh>
#include <fusejit/pack.cuh>

namespace fusejit::kernels {

template <class T, int N>
inline constexpr int kChunkBytes = lesser(Pack<T, N>::kBytes, 16);

template <class T, int N>
FUSEJIT_DEVICE int misalignment(const char* address) {
  return static_cast<int>(reinterpret_cast<u64>(address) & (kChunkBytes<T, N> - 1));
}

// The next two are for rows of whole packs, where a misaligned tensor is rare. They take it element by element,
// which compiles a quarter faster than shifting.
template <class T, int N>
FUSEJIT_DEVICE Pack<T, N> load_whole(const char* from) {
  constexpr int kSize = sizeof(T);
  constexpr int kChunk = kChunkBytes<T, N>;
  Pack<T, N> pack{};
  if (misalignment<T, N>(from) == 0) {
    load_words<N * kSize, kChunk>(pack.words, from);
    return pack;
  }
#pragma unroll
  for (int at = 0; at < N * kSize; at += kSize) {
    u32 half = 0;
    arch::load<kSize>(at % 4 == 0 ? pack.words + at / 4 : &half, from + at);
    pack.words[at / 4] |= half << 16;
  }
  return pack;
}

template <class T, int N>
FUSEJIT_DEVICE void store_whole(char* to, const Pack<T, N>& pack) {
  constexpr int kSize = sizeof(T);
  constexpr int kChunk = kChunkBytes<T, N>;
  if (misalignment<T, N>(to) == 0) {
    store_words<N * kSize, kChunk>(to, pack.words);
    return;
  }
#pragma unroll
  for (int at = 0; at < N * kSize; at += kSize) {
    const u32 words[] = {pack.words[at / 4] >> (at % 4 * 8), pack.words[(at + kSize - 1) / 4]};
    arch::store<kSize>(to + at, words);
  }
}

// A pack that is being loaded. One of 16-bit elements may start in the middle of a word.
template <class T, int N>
struct ShiftedPack {
  Pack<T, N> rest;
  u32 first;  // with `mid_word`, the first element; `rest` then starts at the second
  bool mid_word;

  // Waits for the loads.
  FUSEJIT_DEVICE operator Pack<T, N>() const {
    Pack<T, N> result = rest;
    if (sizeof(T) == 2 && mid_word) {
#pragma unroll
      for (int i = 0; i < Pack<T, N>::kWords; ++i) {
        result.words[i] = arch::funnel_right(i > 0 ? rest.words[greater(i - 1, 0)] : first << 16, rest.words[i], 16);
      }
    }
    return result;
  }
};

// Starts loading `count` elements, 1 to N; the others are zero. Narrow loads cost little here: those of a
// warp share their cache lines.
template <class T, int N>
FUSEJIT_DEVICE ShiftedPack<T, N> load_shifted(const char* from, int count) {
  constexpr int kSize = sizeof(T);
  constexpr int kWords = Pack<T, N>::kWords;
  constexpr int kChunk = kChunkBytes<T, N>;
  ShiftedPack<T, N> loading{};
  u32* const words = loading.rest.words;
  if (count == N && misalignment<T, N>(from) == 0) {
    load_words<N * kSize, kChunk>(words, from);
  } else if constexpr (kSize >= 4) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (i < count) arch::load<kSize>(words + i * kSize / 4, from + i * kSize);
    }
  } else if (count == N) {
    loading.mid_word = (reinterpret_cast<u64>(from) & 2) != 0;
    const char* const whole_words = loading.mid_word ? from + 2 : from;
#pragma unroll
    for (int i = 0; i < kWords - 1; ++i) arch::load<4>(words + i, whole_words + 4 * i);
    if (loading.mid_word) {
      arch::load<2>(&loading.first, from);
      arch::load<2>(words + kWords - 1, from + 4 * kWords - 2);
    } else {
      arch::load<4>(words + kWords - 1, from + 4 * kWords - 4);
    }
  } else {
    u32 elements[N]{};
#pragma unroll
    for (int i = 0; i < N - 1; ++i) {
      if (i < count) arch::load<2>(elements + i, from + 2 * i);
    }
#pragma unroll
    for (int i = 0; i < kWords; ++i) words[i] = elements[2 * i] | elements[2 * i + 1] << 16;
  }
  return loading;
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
FUSEJIT_DEVICE void store_chunks(char* to, const Pack<T, N>& pack, int shift, bool stores) {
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
    store_chunks(to, pack, shift, stores);
    if (stores) left &= ~head_bits;
    if ((arch::ballot(stores && follows) >> lane_index() & 2U) != 0) left &= head_bits;
  }
  if (left == 0) return;
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const u32 words[] = {pack.words[i * kSize / 4] >> (i * kSize % 4 * 8), pack.words[((i + 1) * kSize - 1) / 4]};
    if ((left >> i & 1U) != 0) arch::store<kSize>(to + i * kSize, words);
  }
}

}  // namespace fusejit::kernels
