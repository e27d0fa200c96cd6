// Float conversions in integer arithmetic, for targets that lack the instructions.
#pragma once

#include <fusejit/basics.cuh>

namespace fusejit::kernels {

// Rounds the bits of a float to nearest even in a format with the given fields, whose largest result
// has the code `Largest`: infinity where the format overflows, the top finite value where it saturates.
template <int ExponentBits, int MantissaBits, u32 Largest>
constexpr u32 round_float_bits(u32 bits) {
  constexpr int kBias = (1 << (ExponentBits - 1)) - 1;
  constexpr u32 kNan = (1U << (ExponentBits + MantissaBits)) - 1;
  const u32 magnitude = bits & 0x7fffffffU;
  if (magnitude > 0x7f800000U) return kNan;

  const int float_exponent = static_cast<int>(magnitude >> 23);
  const int exponent = greater(float_exponent, 1) - 127 + kBias;
  const u32 significand = (magnitude & 0x7fffffU) | (float_exponent > 0 ? 0x800000U : 0U);
  const int dropped = lesser(23 - MantissaBits + greater(1 - exponent, 0), 31);
  const u32 kept = (significand + (1U << (dropped - 1)) - 1 + ((significand >> dropped) & 1U)) >> dropped;
  // The significand's leading one carries into the exponent field.
  const u32 code = (static_cast<u32>(greater(exponent - 1, 0)) << MantissaBits) + kept;
  return lesser(code, Largest) | (bits >> 31 << (ExponentBits + MantissaBits));
}

constexpr u32 soft_bf16(u32 bits) {
  const bool is_nan = (bits & 0x7fffffffU) > 0x7f800000U;
  return is_nan ? 0x7fffU : (bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16;
}
constexpr u32 soft_e4m3(u32 bits) { return round_float_bits<4, 3, 0x7e>(bits); }
constexpr u32 soft_e5m2(u32 bits) { return round_float_bits<5, 2, 0x7b>(bits); }

}  // namespace fusejit::kernels
