// From codes to pairs of 16-bit values, which hold every code exactly. A pair has its first value in the low bits.
#pragma once

#include <fusejit/arch/tensor_cores.cuh>
#include <fusejit/pack.cuh>

namespace fusejit::kernels {

constexpr u32 twice(u32 half) { return half * 0x10001U; }

// Adding -0 changes no product, not even a zero's sign.
template <class T>
FUSEJIT_DEVICE u32 pair_product(u32 a, u32 b) {
  return arch::pair_fma<T>(a, b, twice(0x8000));
}

// The bits of 2^exponent in T.
template <class T>
constexpr u32 power_bits(int exponent) {
  return Same<T, f16> ? (exponent + 15) << 10 : (exponent + 127) << 7;
}

// The first or the second two of a word's fp8 codes.
template <class Code>
FUSEJIT_DEVICE Pack<f16, 2> widened_fp8(u32 codes, int pair) {
  const u32 spread = arch::pick_bytes(codes, 0, pair == 0 ? 0x1404 : 0x3424);
  if constexpr (Same<Code, fp8_e5m2>) {
    return {{spread}};
  } else if constexpr (arch::kWidensE4m3) {
    return {{arch::widen_e4m3_pair(arch::same_bits<Array<u16, 2>>(codes)[pair])}};
  } else {
    // With its exponent in the low bits of f16's, a code reads as 2^-8 times its value. Only NaN's magnitude carries.
    const u32 magnitudes = spread & twice(0x7f00);
    const u32 carries = (magnitudes + twice(0x0100)) & twice(0x8000);
    return {{pair_product<f16>((spread & twice(0x8000)) | (magnitudes | carries) >> 1, twice(power_bits<f16>(8)))}};
  }
}

// A widened int8 code is too small by 2 to this power, since bf16 has no 2^133.
template <class T>
inline constexpr int kInt8Deficit = Same<T, f16> ? 0 : 6;

// The same for any code of 8 bits, as a pair of T.
template <class T, class Code>
FUSEJIT_DEVICE u32 widened_bytes(u32 codes, int pair) {
  if constexpr (Same<Code, int8>) {
    // As the low byte of T, the code plus 128 counts units: of 1 from 1024 on in f16, and of 2^-133 from 0 on in bf16.
    const u32 base = Same<T, f16> ? power_bits<T>(10) : 0;
    const u32 counts = arch::pick_bytes(codes ^ 0x80808080U, base, pair == 0 ? 0x5150 : 0x5352);
    const u32 unit = power_bits<T>(Same<T, f16> ? 0 : 133 - kInt8Deficit<T>);
    const u32 of_zero = Same<T, f16> ? base + 128 : power_bits<T>(7 - kInt8Deficit<T>);
    return arch::pair_fma<T>(counts, twice(unit), twice(0x8000 | of_zero));
  } else {
    const Pack<f16, 2> halves = widened_fp8<Code>(codes, pair);
    return Same<T, f16> ? halves.words[0] : narrow_pair<T>(element(halves, 0), element(halves, 1));
  }
}

// With its exponent in the low bits of T's, an fp4 code reads as its value over 2 to this power.
template <class T>
inline constexpr int kFp4Deficit = Same<T, f16> ? 14 : 126;

// One of the four pairs in a word of fp4 codes, read that way and multiplied by a pair of factors.
template <class T>
FUSEJIT_DEVICE u32 widened_fp4(u32 codes, int pair, u32 factors) {
  // Each half gets a byte with its code at the top, and the sign in all bits above, so one shift places all of it.
  const u32 spread = arch::pick_bytes(codes << 4, codes, 0xc480 + 0x1111 * pair);
  return pair_product<T>(Same<T, f16> ? spread << 5 & twice(0x8e00) : spread << 2 & twice(0x81c0), factors);
}

}  // namespace fusejit::kernels
