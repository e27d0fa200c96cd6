// Packs at any address that their element type allows. Memory still moves in aligned chunks of up to
// 16 bytes, and the bytes are shifted in registers, so each thread sees the same elements as it would
// in an aligned tensor. That is what makes results independent of alignment.
#pragma once

#include <fusejit/lanes.cuh>
#include <fusejit/pack.cuh>

namespace fusejit::kernels {

// A pack's words and one chunk more: enough for the pack at any shift.
template <class T, int N>
struct Window {
  static constexpr int kSize = sizeof(T);
  static constexpr int kBytes = Pack<T, N>::kBytes;
  static constexpr int kWords = Pack<T, N>::kWords;
  static constexpr int kChunk = lesser(kBytes, 16);
  static constexpr int kChunkWords = (kChunk + 3) / 4;

  u32 words[kWords + kChunkWords];
  int shift;  // where the pack starts, in bytes: less than a chunk

  FUSEJIT_DEVICE static int misalignment(const char* address) {
    return static_cast<int>(reinterpret_cast<u64>(address) & (kChunk - 1));
  }

  [[nodiscard]] FUSEJIT_DEVICE Pack<T, N> pack() const {
    Window moved = *this;
    if (shift != 0) {
#pragma unroll
      for (int step = kChunkWords / 2; step >= 1 && step * 4 >= kSize; step /= 2) {
#pragma unroll
        for (int i = 0; i < kWords + step; ++i) {
          moved.words[i] = (shift & (step * 4)) != 0 ? moved.words[i + step] : moved.words[i];
        }
      }
      if constexpr (kSize < 4) {
#pragma unroll
        for (int i = 0; i < kWords; ++i) {
          moved.words[i] = arch::funnel_right(moved.words[i], moved.words[i + 1], (shift & 3) * 8);
        }
      }
    }
    Pack<T, N> result;
#pragma unroll
    for (int i = 0; i < kWords; ++i) result.words[i] = moved.words[i];
    return result;
  }
};

// Starts loading `count` elements, 1 to N. The rest of the pack may be any bytes of [begin, end).
template <class T, int N>
FUSEJIT_DEVICE Window<T, N> load_shifted(const char* from, int count, const char* begin, const char* end) {
  using W = Window<T, N>;
  W window{};
  const int shift = W::misalignment(from);
  if (from - begin >= shift && end - from >= W::kBytes + (shift != 0 ? W::kChunk - shift : 0)) {
    window.shift = shift;
#pragma unroll
    for (int at = 0; at <= W::kBytes; at += W::kChunk) {
      if (at < W::kBytes || shift != 0) arch::load<W::kChunk, false>(window.words + at / 4, from - shift + at);
    }
    return window;
  }
  // Only the two ends of a tensor come here, so this favours short code: push in one element at a time.
#pragma unroll 1
  for (int left = count - 1; left >= 0; --left) {
    const Pack<T, 1> one = load_aligned<T, 1>(from + static_cast<i64>(left) * W::kSize);
#pragma unroll
    for (int i = W::kWords - 1; i >= 0; --i) {
      if constexpr (W::kSize < 4) {
        const u32 below = i > 0 ? window.words[i - 1] : one.words[0] << (32 - W::kSize * 8);
        window.words[i] = arch::funnel_right(below, window.words[i], 32 - W::kSize * 8);
      } else {
        constexpr int kStep = W::kSize / 4;
        window.words[i] = i >= kStep ? window.words[i - kStep] : one.words[i];
      }
    }
  }
  return window;
}

template <class T, int N>
FUSEJIT_DEVICE void store_elements(char* to, const Pack<T, N>& pack, int first, int last) {
  constexpr int kSize = sizeof(T);
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const u32 words[] = {pack.words[i * kSize / 4] >> (i * kSize % 4 * 8), pack.words[((i + 1) * kSize - 1) / 4]};
    if (i >= first && i < last) arch::store<kSize>(to + static_cast<i64>(i) * kSize, words);
  }
}

// Stores the first `count` elements, 0 to N, and no other byte. The whole warp calls this together: a
// lane whose pack follows its neighbour's writes that one's tail along with its own head.
template <class T, int N>
FUSEJIT_DEVICE void store_shifted(char* to, const Pack<T, N>& pack, int count) {
  using W = Window<T, N>;
  int first = 0;
  int last = count;
  if constexpr (W::kBytes >= 4) {
    const int lane = lane_index();
    const int below = (lane - 1) & (kWarp - 1);
    const int shift = W::misalignment(to);
    const int head = N - shift / W::kSize;
    const u64 address = reinterpret_cast<u64>(to);
    const bool follows = from_lane(count == N ? address + W::kBytes : u64{0}, below) == address;
    const bool writes_chunks = count >= head && (follows || shift == 0);

    W window;
    window.shift = (W::kChunk - shift) & (W::kChunk - 1);
#pragma unroll
    for (int i = 0; i < W::kChunkWords; ++i) {
      window.words[i] = arch::shuffle(pack.words[W::kWords - W::kChunkWords + i], below);
    }
#pragma unroll
    for (int i = 0; i < W::kWords; ++i) window.words[W::kChunkWords + i] = pack.words[i];
    const u32 takers = arch::ballot(writes_chunks && follows);

    if (writes_chunks) {
      const Pack<T, N> chunks = shift != 0 ? window.pack() : pack;
#pragma unroll
      for (int at = 0; at < W::kBytes; at += W::kChunk) arch::store<W::kChunk>(to - shift + at, chunks.words + at / 4);
      first = head;
    }
    if ((takers >> ((lane + 1) & (kWarp - 1)) & 1U) != 0) last = head;
  }
  if (first < last) store_elements(to, pack, first, last);
}

}  // namespace fusejit::kernels
