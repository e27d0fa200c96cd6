// Pieces of 16 bytes, in which the operands of a product go to shared memory and are read there.
#pragma once

#include <fusejit/access/shifted.cuh>
#include <fusejit/arch/streaming.cuh>

namespace fusejit::kernels {

// The type in which a product's operands are multiplied.
template <class C>
using Element = typename C::Types::x;

inline constexpr int kPieceBytes = 16;

template <class T>
inline constexpr int kInPiece = kPieceBytes / sizeof(T);

template <class T>
using Piece = Pack<T, kInPiece<T>>;

FUSEJIT_DEVICE int warp_index() { return static_cast<int>(static_cast<u32>(arch::thread_index()) / kWarp); }

// All 32 lanes make the next five calls together.

FUSEJIT_DEVICE int from_lane(int value, int lane) {
  return arch::same_bits<int>(from_lane(arch::same_bits<float>(value), lane));
}

FUSEJIT_DEVICE i64 from_lane(i64 value, int lane) {
  return arch::same_bits<i64>(from_lane(arch::same_bits<double>(value), lane));
}

FUSEJIT_DEVICE u32 from_partner(u32 value, int mask) {
  return arch::bits_of(from_partner(arch::from_bits(value), mask));
}

// The value, which then stays in a register. The compiler would rather work it out again in every turn of a loop, and
// with so few warps nothing hides that.
FUSEJIT_DEVICE int kept(int value) { return from_lane(value, lane_index()); }

// The same for a value that all lanes share. The compiler then knows that a branch on it keeps the warp together.
FUSEJIT_DEVICE int uniform(int value) { return from_lane(value, 0); }

template <class T>
FUSEJIT_DEVICE T& object_at(char* shared) {
  return *reinterpret_cast<T*>(shared);
}

// The first `count` of N elements, and zeros. In an aligned kernel, a count above 0 stands for all N.
template <class C, class T, int N>
FUSEJIT_DEVICE Pack<T, N> load_first(const char* from, int count) {
  Pack<T, N> pack{};
  if (count <= 0) return pack;
  if constexpr (C::kAligned) {
    load_words<Pack<T, N>::kBytes, kChunkBytes<T, N>>(pack.words, from);
    return pack;
  } else {
    return load_shifted<T, N>(from, from, lesser(count, N));
  }
}

// Single values. A load gives the bits, so that the thread waits for them only when it needs the value.
template <class T>
FUSEJIT_DEVICE Pack<T, 1> load_one(const char* begin, i64 index) {
  return load_aligned<T, 1>(begin + index * static_cast<int>(sizeof(T)));
}

template <class T, int N>
FUSEJIT_DEVICE float float_at(const Pack<T, N>& pack, int i = 0) {
  return static_cast<float>(element(pack, i));
}

template <class T>
FUSEJIT_DEVICE float shared_value(char* shared) {
  return float_at(Pack<T, 1>{{object_at<Bits<sizeof(T)>>(shared)}});
}

}  // namespace fusejit::kernels
