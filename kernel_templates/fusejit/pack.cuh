// Packs of adjacent elements as they lie in memory, and their conversions.
#pragma once

#include <fusejit/arch.cuh>
#include <fusejit/common/formats.cuh>

namespace fusejit::kernels {

template <class T, int N>
struct alignas(lesser<int>(greater<int>(sizeof(T) * N, 4), 16)) Pack {
  static_assert(N == next_power_of_two(N), "a pack holds a power of two of elements");
  static constexpr int kBytes = sizeof(T) * N;
  static constexpr int kWords = (kBytes + 3) / 4;

  u32 words[kWords];
};

template <class T, int N>
FUSEJIT_DEVICE RealOf<T> element(const Pack<T, N>& pack, int i) {
  if constexpr (Same<T, f64>) {
    return arch::from_bits(pack.words[2 * i] | static_cast<u64>(pack.words[2 * i + 1]) << 32);
  } else if constexpr (Same<T, f32>) {
    return arch::from_bits(pack.words[i]);
  } else if constexpr (Same<T, bf16>) {
    return arch::from_bits(i % 2 == 0 ? pack.words[i / 2] << 16 : pack.words[i / 2] & 0xffff0000U);
  } else {
    static_assert(Same<T, f16>, "int8 and fp8 are output types");
    return arch::f16_to_float(static_cast<u16>(pack.words[i / 2] >> (i % 2 * 16)));
  }
}

template <class T>
FUSEJIT_DEVICE u32 narrow_pair(float first, float second) {
  if constexpr (Same<T, f16>) {
    return arch::f16_pair(first, second);
  } else if constexpr (Same<T, bf16>) {
    return arch::bf16_pair(first, second);
  } else if constexpr (Same<T, fp8_e4m3>) {
    return arch::e4m3_pair(first, second);
  } else if constexpr (Same<T, fp8_e5m2>) {
    return arch::e5m2_pair(first, second);
  } else {
    static_assert(Same<T, int8>, "this format has no conversion");
    return arch::int8_pair(first, second);
  }
}

// Rounds N values to nearest even. int8 and fp8 saturate.
template <class T, int N, class Real>
FUSEJIT_DEVICE Pack<T, N> narrow(const Real* values) {
  Pack<T, N> pack{};
#pragma unroll
  for (int i = 0; i < N; i += sizeof(T) < 4 ? 2 : 1) {
    if constexpr (Same<T, f64>) {
      const u64 bits = arch::bits_of(static_cast<double>(values[i]));
      pack.words[2 * i] = static_cast<u32>(bits);
      pack.words[2 * i + 1] = static_cast<u32>(bits >> 32);
    } else if constexpr (Same<T, f32>) {
      pack.words[i] = arch::bits_of(static_cast<float>(values[i]));
    } else {
      constexpr int kSize = sizeof(T);
      const auto second = static_cast<float>(values[N > 1 ? i + 1 : i]);
      pack.words[i * kSize / 4] |= narrow_pair<T>(static_cast<float>(values[i]), second) << (i * kSize % 4 * 8);
    }
  }
  return pack;
}

template <class T, class Real>
FUSEJIT_DEVICE Real round_through(Real value) {
  return element(narrow<T, 1>(&value), 0);
}

// These two move `Bytes` in accesses of `Step`. They recurse because even a loop of one turn slows the compile.
template <int Bytes, int Step>
FUSEJIT_DEVICE void load_words(u32* words, const void* from) {
  arch::load<Step>(words, from);
  if constexpr (Bytes > Step) load_words<Bytes - Step, Step>(words + Step / 4, static_cast<const char*>(from) + Step);
}

template <int Bytes, int Step>
FUSEJIT_DEVICE void store_words(void* to, const u32* words) {
  arch::store<Step>(to, words);
  if constexpr (Bytes > Step) store_words<Bytes - Step, Step>(static_cast<char*>(to) + Step, words + Step / 4);
}

// `from` is aligned to the size of the pack, or to the target's widest access if that is less.
template <class T, int N>
FUSEJIT_DEVICE Pack<T, N> load_aligned(const void* from) {
  constexpr int kBytes = Pack<T, N>::kBytes;
  Pack<T, N> pack;
  load_words<kBytes, lesser(kBytes, arch::kWidestAccess)>(pack.words, from);
  return pack;
}

template <class T, int N>
FUSEJIT_DEVICE void store_aligned(void* to, const Pack<T, N>& pack) {
  constexpr int kBytes = Pack<T, N>::kBytes;
  store_words<kBytes, lesser(kBytes, arch::kWidestAccess)>(to, pack.words);
}

}  // namespace fusejit::kernels
