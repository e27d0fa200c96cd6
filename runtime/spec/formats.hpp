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
#define FUSEJIT_ROW(name, bits, ...)                                                          \
  case DType::name:                                                                           \
    static_assert(size_of(DType::name) * 8 == (bits) && sizeof(kernels::name) * 8 == (bits)); \
    return kernels::format_of(kernels::name{});
    FUSEJIT_FORMATS(FUSEJIT_ROW)
#undef FUSEJIT_ROW
  }
  refuse_unnamed(dtype);
}

constexpr bool is_real(DType dtype) { return format_of(dtype).coding == Coding::real; }
constexpr bool is_index(DType dtype) { return format_of(dtype).coding == Coding::index; }
constexpr bool is_code(DType dtype) { return !is_real(dtype) && !is_index(dtype); }
constexpr bool is_float_code(DType dtype) { return format_of(dtype).coding == Coding::float_code; }
constexpr bool is_integer(DType dtype) { return format_of(dtype).coding == Coding::integer_code; }

struct ScaleFormat {
  ScaleSpan span;
  DType dtype;
};

constexpr ScaleFormat scale_format_of(QuantMode mode) {
  switch (mode) {
#define FUSEJIT_ROW(name, span, dtype) \
  case QuantMode::name:                \
    return {ScaleSpan::span, DType::dtype};
    FUSEJIT_QUANT_MODES(FUSEJIT_ROW)
#undef FUSEJIT_ROW
  }
  refuse_unnamed(mode);
}

struct ScalePlacement {
  bool rows_adjacent;
  int row_multiple;
};

constexpr ScalePlacement placement_of(ScaleLayout layout) {
  switch (layout) {
#define FUSEJIT_ROW(name, rows_adjacent, row_multiple) \
  case ScaleLayout::name:                              \
    return {rows_adjacent, row_multiple};
    FUSEJIT_SCALE_LAYOUTS(FUSEJIT_ROW)
#undef FUSEJIT_ROW
  }
  refuse_unnamed(layout);
}

}  // namespace fusejit::detail
