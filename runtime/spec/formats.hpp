// The host's side of the tables of formats, which are in common/formats.cuh among the kernel templates.
#pragma once

#include <fusejit/common/formats.cuh>
#include <fusejit/spec.hpp>

#include "runtime/spec/names.hpp"

namespace fusejit::detail {

using kernels::Coding;
using kernels::ScaleSpan;

constexpr kernels::Format format_of(DType dtype) {
  switch (dtype) {
#define FUSEJIT_ROW(name, bits, ...)                                                                          \
  case DType::name:                                                                                           \
    static_assert(size_of(DType::name) == ((bits) + 7) / 8 && sizeof(kernels::name) == size_of(DType::name)); \
    return kernels::format_of(kernels::name{});
    FUSEJIT_FORMATS(FUSEJIT_ROW)
#undef FUSEJIT_ROW
  }
  refuse_unnamed(dtype);
}

constexpr bool is_real(DType dtype) { return format_of(dtype).coding == Coding::real; }
constexpr bool is_float_code(DType dtype) { return format_of(dtype).coding == Coding::float_code; }
constexpr bool is_integer(DType dtype) { return format_of(dtype).coding == Coding::integer_code; }
constexpr bool is_code(DType dtype) { return is_float_code(dtype) || is_integer(dtype); }
constexpr bool is_fp8_code(DType dtype) { return is_float_code(dtype) && format_of(dtype).bits == 8; }
// Those that older frameworks and files hold as plain bytes.
constexpr bool is_small_float(DType dtype) {
  return is_float_code(dtype) || format_of(dtype).coding == Coding::exponent;
}
constexpr int values_in_element(DType dtype) { return format_of(dtype).bits == 4 ? 2 : 1; }

struct ScaleFormat {
  ScaleSpan span;
  DType dtype;
  int block;  // 0 unless it is a block format
};

constexpr ScaleFormat scale_format_of(QuantMode mode) {
  switch (mode) {
#define FUSEJIT_ROW(name, span, dtype, block) \
  case QuantMode::name:                       \
    return {ScaleSpan::span, DType::dtype, block};
    FUSEJIT_QUANT_MODES(FUSEJIT_ROW)
#undef FUSEJIT_ROW
  }
  refuse_unnamed(mode);
}

constexpr bool is_block_format(QuantMode mode) { return scale_format_of(mode).block != 0; }

// The values of a group that shares a scale, or 0 if the mode has none.
constexpr int group_of(const Quant& quant) {
  return is_block_format(quant.mode) ? scale_format_of(quant.mode).block : quant.group_size;
}

struct ScalePlacement {
  bool rows_adjacent;
  int row_multiple;
  bool has_slabs;
  int scales_in_word;

  // Whether a launch writes the padding too.
  [[nodiscard]] constexpr bool is_cleared() const { return scales_in_word > 1; }
};

constexpr ScalePlacement placement_of(ScaleLayout layout) {
  switch (layout) {
#define FUSEJIT_ROW(name, ...) \
  case ScaleLayout::name:      \
    return {__VA_ARGS__};
    FUSEJIT_SCALE_LAYOUTS(FUSEJIT_ROW)
#undef FUSEJIT_ROW
  }
  refuse_unnamed(layout);
}

}  // namespace fusejit::detail
