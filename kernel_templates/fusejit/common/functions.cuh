// The table of the functions that an expression may call, beside casts and those that read a tensor or its shape.
#pragma once

#include <fusejit/basics.cuh>

// ROW(name, arguments, domain). expression/functions.cuh has a struct of each name.
// clang-format off
#define FUSEJIT_FUNCTIONS(ROW)                                                                                  \
  ROW(add, 2, number)     ROW(sub, 2, number)     ROW(mul, 2, number)       ROW(neg, 1, number)                 \
  ROW(abs, 1, number)     ROW(minimum, 2, number) ROW(maximum, 2, number)   ROW(remainder, 2, number)           \
  ROW(fmod, 2, number)    ROW(floor_div, 2, whole) ROW(trunc_div, 2, whole)                                     \
  ROW(div, 2, real)       ROW(pow, 2, real)       ROW(sqrt, 1, real)        ROW(rsqrt, 1, real)                 \
  ROW(exp, 1, real)       ROW(exp2, 1, real)      ROW(expm1, 1, real)       ROW(erf, 1, real)                   \
  ROW(log, 1, real)       ROW(log2, 1, real)      ROW(log10, 1, real)       ROW(log1p, 1, real)                 \
  ROW(sin, 1, real)       ROW(cos, 1, real)       ROW(tanh, 1, real)        ROW(atan, 1, real)                  \
  ROW(floor, 1, real)     ROW(ceil, 1, real)      ROW(round, 1, real)       ROW(trunc, 1, real)                 \
  ROW(sigmoid, 1, real)   ROW(silu, 1, real)      ROW(gelu, 1, real)        ROW(gelu_tanh, 1, real)             \
  ROW(eq, 2, comparison)  ROW(ne, 2, comparison)  ROW(lt, 2, comparison)    ROW(le, 2, comparison)              \
  ROW(bit_and, 2, bits)   ROW(bit_or, 2, bits)    ROW(bit_xor, 2, bits)     ROW(bit_not, 1, bits)               \
  ROW(where, 3, choice)
// clang-format on

namespace fusejit::kernels {

// What a function computes in, once its arguments have their common type.
enum class Domain : u8 {
  number,      // that type, but int32 for bool
  whole,       // likewise, and it refuses reals
  real,        // that type, but f32 for any that is not real
  comparison,  // that type, and it gives a bool
  bits,        // that type, and it refuses reals
  choice,      // that type, which its first argument, a condition, has no part in
};

// The indices by which an expression looks into one table.
inline constexpr int kMostTableAxes = 3;

// An op's numbers reach its kernels as arguments, each as the bits of the type that it is used in.
template <int Count>
struct Numbers {
  Array<u64, Count> numbers;
};
template <>
struct Numbers<0> {};

}  // namespace fusejit::kernels
