// The values that an expression computes with, and their ways from and to memory.
#pragma once

#include <fusejit/pack.cuh>

namespace fusejit::kernels {

template <class T>
concept Whole = Same<T, int8> || Same<T, int32> || Same<T, int64>;

template <class T>
concept Floating = !Whole<T> && !Same<T, bool> && !Same<T, bool_>;

// The type in which an expression holds a value of dtype T.
template <class T>
using Wide = Choose<Floating<T>, RealOf<T>, Choose<Same<T, int64>, int64, Choose<Whole<T>, int32, bool>>>;

// A value for each element of a pack. With N = 1 it is the same for all, and so is computed once.
template <class T, int N>
struct Lanes {
  using Type = T;
  static constexpr int kCount = N;

  T items[N];

  FUSEJIT_DEVICE T operator[](int i) const { return items[N == 1 ? 0 : i]; }
};

template <class... All>
constexpr int most_lanes() {
  int most = 1;
  ((most = greater(most, int{All::kCount})), ...);
  return most;
}

template <class Function, class... Arguments>
FUSEJIT_DEVICE auto each(const Arguments&... arguments) {
  constexpr int kCount = most_lanes<Arguments...>();
  Lanes<decltype(Function::of(arguments[0]...)), kCount> results;
#pragma unroll
  for (int i = 0; i < kCount; ++i) results.items[i] = Function::of(arguments[i]...);
  return results;
}

// As element(), for every dtype that an expression takes.
template <class T, int N>
FUSEJIT_DEVICE Wide<T> widened(const Pack<T, N>& pack, int i) {
  if constexpr (sizeof(T) == 1) {
    const u32 byte = pack.words[i / 4] >> (i % 4 * 8) & 0xffU;
    if constexpr (Same<T, fp8_e5m2>) {
      return arch::f16_to_float(static_cast<u16>(byte << 8));
    } else if constexpr (Same<T, fp8_e4m3>) {
      // In f16's fields the exponent's bias is 8 larger, and the code for NaN would be a number.
      const u32 magnitude = byte & 0x7fU;
      return 256 * arch::f16_to_float(static_cast<u16>(magnitude == 0x7fU ? 0x7fffU : (byte + (byte & 0x80U)) << 7));
    } else {
      return static_cast<Choose<Same<T, int8>, int8, bool>>(byte);
    }
  } else if constexpr (Same<T, int32>) {
    return static_cast<int32>(pack.words[i]);
  } else if constexpr (Same<T, int64>) {
    return static_cast<int64>(pack.words[2 * i] | static_cast<u64>(pack.words[2 * i + 1]) << 32);
  } else {
    return element(pack, i);
  }
}

template <class T, int N>
FUSEJIT_DEVICE Lanes<Wide<T>, N> lanes_of(const Pack<T, N>& pack) {
  Lanes<Wide<T>, N> lanes;
#pragma unroll
  for (int i = 0; i < N; ++i) lanes.items[i] = widened(pack, i);
  return lanes;
}

// Reals are rounded to T. Any other value must already be one of T's.
template <class T, int N>
FUSEJIT_DEVICE Pack<T, N> pack_of(const auto& lanes) {
  Wide<T> values[N];
#pragma unroll
  for (int i = 0; i < N; ++i) values[i] = static_cast<Wide<T>>(lanes[i]);
  if constexpr (Floating<T>) {
    return narrow<T, N>(values);
  } else {
    Pack<T, N> pack{};
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const auto bits = static_cast<u64>(values[i]);
      constexpr int kSize = sizeof(T);
      pack.words[i * kSize / 4] |= static_cast<u32>(kSize == 1 ? (bits & 0xffU) << (i % 4 * 8) : bits);
      if constexpr (kSize == 8) pack.words[2 * i + 1] = static_cast<u32>(bits >> 32);
    }
    return pack;
  }
}

// A real becomes the nearest value of To, and saturates an integer or fp8. An integer wraps around.
template <class To>
struct Cast {
  template <class From>
  FUSEJIT_DEVICE static Wide<To> of(From value) {
    if constexpr (Same<To, bool_>) {
      return value != From{0};
    } else if constexpr (Floating<To> && sizeof(To) < 4) {
      const auto single = static_cast<f32>(value);
      return widened(narrow<To, 1>(&single), 0);
    } else if constexpr (Whole<To> && Floating<From>) {
      constexpr auto kLargest = static_cast<To>(~u64{0} >> (65 - 8 * sizeof(To)));
      constexpr From kLeast = -static_cast<From>(u64{kLargest} + 1);
      if (!(value < static_cast<From>(kLargest))) return value > 0 ? kLargest : 0;  // NaN becomes 0
      return static_cast<Wide<To>>(rint(greater(value, kLeast)));
    } else {
      return static_cast<To>(value);
    }
  }
};

// One of Numbers.
template <class T>
FUSEJIT_DEVICE Lanes<Wide<T>, 1> number_from(u64 bits) {
  if constexpr (Floating<T>) {
    return {{arch::from_bits(static_cast<Choose<Same<T, f64>, u64, u32>>(bits))}};
  } else {
    return {{static_cast<Wide<T>>(bits)}};
  }
}

}  // namespace fusejit::kernels
