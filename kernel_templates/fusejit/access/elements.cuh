// Packs that move element by element, and so need no alignment beyond their elements'.
#pragma once

#include <fusejit/pack.cuh>

namespace fusejit::kernels {

enum class Memory : u8 { global, shared };

template <int Bytes>
using Bits = Choose<Bytes == 1, u8, Choose<Bytes == 2, u16, u32>>;

template <int Bytes, Memory In>
FUSEJIT_DEVICE void load_element(u32* words, const char* from) {
  if constexpr (In == Memory::global) {
    arch::load<Bytes>(words, from);
  } else {
    words[0] = *reinterpret_cast<const Bits<Bytes>*>(from);
    if constexpr (Bytes == 8) words[1] = reinterpret_cast<const u32*>(from)[1];
  }
}

template <int Bytes, Memory In>
FUSEJIT_DEVICE void store_element(char* to, const u32* words) {
  if constexpr (In == Memory::global) {
    arch::store<Bytes>(to, words);
  } else {
    *reinterpret_cast<Bits<Bytes>*>(to) = static_cast<Bits<Bytes>>(words[0]);
    if constexpr (Bytes == 8) reinterpret_cast<u32*>(to)[1] = words[1];
  }
}

// The first `count` elements, which lie `stride` elements apart. The others are zero.
template <class T, int N, Memory In = Memory::global>
FUSEJIT_DEVICE Pack<T, N> load_elements(const char* from, int count, int stride = 1) {
  constexpr int kSize = sizeof(T);
  Pack<T, N> pack{};
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const int at = i * kSize;
    u32 upper = 0;
    if (i < count) load_element<kSize, In>(at % 4 == 0 ? pack.words + at / 4 : &upper, from + at * stride);
    pack.words[at / 4] |= upper << (at % 4 * 8);
  }
  return pack;
}

// Element i, if `wanted(i)`.
template <Memory In = Memory::global, class T, int N, class Wanted>
FUSEJIT_DEVICE void store_elements(char* to, const Pack<T, N>& pack, Wanted wanted, int stride = 1) {
  constexpr int kSize = sizeof(T);
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const int at = i * kSize;
    const u32 words[] = {pack.words[at / 4] >> (at % 4 * 8), pack.words[(at + kSize - 1) / 4]};
    if (wanted(i)) store_element<kSize, In>(to + at * stride, words);
  }
}

}  // namespace fusejit::kernels
