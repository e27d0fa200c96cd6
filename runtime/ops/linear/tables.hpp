// What linear adds to the tables.
#pragma once

#include <fusejit/linear.hpp>

#define FUSEJIT_KINDS_OF_linear(ROW) ROW(linear)
#define FUSEJIT_SCALARS_OF_linear(ROW)
#define FUSEJIT_ARGS_OF_linear(ROW) ROW(LinearArgs)

// clang-format off
#define FUSEJIT_TENSORS_OF_linear(ROW)               \
  ROW(weight2,              input, own,      op)     \
  ROW(weight3,              input, own,      op)     \
  ROW(bias2,                input, own,      op)     \
  ROW(bias3,                input, own,      op)     \
  ROW(norm_weight,          input, channels, param)  \
  ROW(norm_bias,            input, channels, param)  \
  ROW(y_residual,           input, own,      result) \
  ROW(weight_scale,         input, own,      own)    \
  ROW(weight2_scale,        input, own,      own)    \
  ROW(weight3_scale,        input, own,      own)    \
  ROW(weight_static_scale,  input, own,      single) \
  ROW(weight2_static_scale, input, own,      single) \
  ROW(weight3_static_scale, input, own,      single)

#define FUSEJIT_KEYS_OF_linear(ROW)                               \
  ROW(out_features,         std::int64_t,         0)              \
  ROW(out_features2,        std::int64_t,         0)              \
  ROW(out_features3,        std::int64_t,         0)              \
  ROW(transposed,           bool,                 false)          \
  ROW(constant_weights,     bool,                 false)          \
  ROW(norm_kind,            NormKind,             NormKind::none) \
  ROW(weight_dtype,         std::optional<DType>, {})             \
  ROW(weight_scale_dtype,   std::optional<DType>, {})             \
  ROW(weight_group_size,    std::int64_t,         0)              \
  ROW(weight_group_outputs, std::int64_t,         0)              \
  ROW(swizzled_scales,      bool,                 false)
// clang-format on
