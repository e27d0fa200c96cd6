// The tables of formats: how a value is stored, and how quantized values get their scales. The host expands each
// in a switch over the public enum of the same names, so a value without a row does not compile.
#pragma once

#include <fusejit/basics.cuh>

// clang-format off
// ROW(dtype, bits, coding, limit). A quantizer maps the largest magnitude to the limit.
#define FUSEJIT_FORMATS(ROW)             \
  ROW(f16,      16, real,         0)     \
  ROW(bf16,     16, real,         0)     \
  ROW(f32,      32, real,         0)     \
  ROW(f64,      64, real,         0)     \
  ROW(int8,     8,  integer_code, 127)   \
  ROW(fp8_e4m3, 8,  float_code,   448)   \
  ROW(fp8_e5m2, 8,  float_code,   57344) \
  ROW(int32,    32, index,        0)     \
  ROW(int64,    64, index,        0)     \
  ROW(fp4_e2m1, 4,  float_code,   6)     \
  ROW(fp8_e8m0, 8,  exponent,     0)     \
  ROW(bool_,    8,  truth,        0)

// ROW(mode, the values that share a scale, the scale's dtype, the size of a block format's group)
#define FUSEJIT_QUANT_MODES(ROW)        \
  ROW(static_,   tensor, f32,      0)   \
  ROW(per_token, row,    f32,      0)   \
  ROW(per_group, group,  f32,      0)   \
  ROW(mx,        group,  fp8_e8m0, 32)  \
  ROW(nvfp4,     group,  fp8_e4m3, 16)

// ROW(layout, whether the scales of adjacent rows are adjacent, the multiple that rows are padded to, whether each index
// of a rank-3 x's first axis has a slab of its own, the scales of a row that lie in one word)
#define FUSEJIT_SCALE_LAYOUTS(ROW)                 \
  ROW(row_major,            false, 1,   false, 1)  \
  ROW(column_major,         true,  4,   false, 1)  \
  ROW(swizzled,             false, 128, false, 4)  \
  ROW(column_major_batched, true,  4,   true,  1)  \
  ROW(packed_ue8m0,         true,  4,   true,  4)
// clang-format on

namespace fusejit::kernels {

// The types that C++ lacks. An fp4_e2m1 is two codes.
#define FUSEJIT_STORED_AS(dtype, Bits) \
  struct dtype {                       \
    Bits bits;                         \
  }
FUSEJIT_STORED_AS(f16, u16);
FUSEJIT_STORED_AS(bf16, u16);
FUSEJIT_STORED_AS(fp8_e4m3, u8);
FUSEJIT_STORED_AS(fp8_e5m2, u8);
FUSEJIT_STORED_AS(fp4_e2m1, u8);
FUSEJIT_STORED_AS(fp8_e8m0, u8);
FUSEJIT_STORED_AS(bool_, u8);  // NOLINT(readability-identifier-naming): as DType has it
using f32 = float;
using f64 = double;
using int8 = signed char;
using int32 = int;
using int64 = i64;

// An op computes with reals. Codes are what a quantizer writes. Indices count rows, or pick them. An exponent
// is a scale, and a truth value a mask's.
enum class Coding : u8 { real, integer_code, float_code, index, exponent, truth };

enum class ScaleSpan : u8 { tensor, row, group };

struct Format {
  int bits;
  Coding coding;
  int limit;
};

#define FUSEJIT_ROW(dtype, bits, coding, limit) \
  constexpr Format format_of(dtype /*any*/) { return {bits, Coding::coding, limit}; }
FUSEJIT_FORMATS(FUSEJIT_ROW)
#undef FUSEJIT_ROW

// Where the swizzled layout has the scale of a group, if a row has `count` of them.
constexpr i64 swizzled_index(i64 row, u32 group, u32 count) {
  const auto low = static_cast<u32>(row);
  return ((row >> 7) * ((count + 3) / 4) + group / 4) * 512 + (low % 32 * 16 + low / 32 % 4 * 4 + group % 4);
}

// The type that arithmetic on T is done in.
template <class T>
using RealOf = Choose<Same<T, f64>, f64, f32>;

}  // namespace fusejit::kernels
