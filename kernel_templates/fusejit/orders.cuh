// Integers that have the order of floats, for the warp's integer folds and for atomics.
#pragma once

#include <fusejit/arch/counting.cuh>

namespace fusejit::kernels {

inline constexpr int kNoOrder = -0x7fffffff - 1;  // below that of -inf
inline constexpr int kOrderOfInfinity = 0x7f800000;

// From a sign and a magnitude to two's complement, and back.
FUSEJIT_DEVICE u32 flip_negative(u32 bits) { return static_cast<int>(bits) < 0 ? 0x80000000U - bits : bits; }

// Both zeros have the order 0, and the NaN of larger_or_nan() has the highest.
FUSEJIT_DEVICE int order_of(float value) { return static_cast<int>(flip_negative(arch::bits_of(value))); }
FUSEJIT_DEVICE float value_of_order(int order) { return arch::from_bits(flip_negative(order)); }

}  // namespace fusejit::kernels
