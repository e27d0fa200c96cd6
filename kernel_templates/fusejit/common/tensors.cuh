// The table of tensors. Kernels, checks, configs and Python all learn from it what a tensor is.
#pragma once

#include <fusejit/basics.cuh>

// ROW(name, direction, extent, dtype, needs). The name is also that of a member of LaunchArgs and, unless the op
// implies the tensor, of a flag in Spec. Op::outputs() lists outputs in this order, so a new row goes at the end.
// clang-format off
#define FUSEJIT_TENSORS(ROW)                                                \
  ROW(x,                 input,  as_x,        op,         nothing)          \
  ROW(y,                 output, as_y,        result,     nothing)          \
  ROW(weight,            input,  channels,    param,      nothing)          \
  ROW(bias,              input,  channels,    param,      nothing)          \
  ROW(input_bias,        input,  channels,    input_bias, nothing)          \
  ROW(residual,          input,  as_x,        residual,   nothing)          \
  ROW(residual_out,      output, as_x,        residual,   residual)         \
  ROW(x_gate,            input,  broadcast,   op,         rows_or_groups)   \
  ROW(mod_scale,         input,  broadcast,   op,         rows_or_groups)   \
  ROW(mod_shift,         input,  broadcast,   op,         rows_or_groups)   \
  ROW(y_unquantized,     output, as_y,        op,         quant)            \
  ROW(static_scale,      input,  one,         single,     static_quant)     \
  ROW(amax_limit,        input,  one,         single,     f32_scales)       \
  ROW(scale,             output, scales,      scale,      dynamic_quant)    \
  ROW(mean,              output, units,       real,       centering_norm)   \
  ROW(variance,          output, units,       real,       centering_norm)   \
  ROW(rstd,              output, units,       real,       averaging_norm)   \
  ROW(norm,              output, reduced,     op,         l2_norm)          \
  ROW(input_norm_weight, input,  channels,    param,      rms_rows)         \
  ROW(gate,              input,  as_x,        op,         gating)           \
  ROW(row_counts,        input,  counts,      index,      batches_of_rows)  \
  ROW(cos,               input,  angles,      table,      rope)             \
  ROW(sin,               input,  angles,      table,      rope)             \
  ROW(positions,         input,  row_index,   index,      rope)             \
  ROW(k,                 input,  as_k,        op,         qkv)              \
  ROW(v,                 input,  as_k,        op,         value_cache)      \
  ROW(k_weight,          input,  k_channels,  param,      qkv)              \
  ROW(slots,             input,  token_index, index,      cache)            \
  ROW(k_scale,           input,  one,         single,     fp8_key_cache)    \
  ROW(v_scale,           input,  one,         single,     fp8_value_cache)  \
  ROW(k_out,             output, as_k,        op,         qkv)              \
  ROW(k_cache,           output, pages,       cache,      qkv)              \
  ROW(v_cache,           output, pages,       cache,      qkv)
// clang-format on

namespace fusejit::kernels {

enum class Role : u8 {
#define FUSEJIT_ROW(name, ...) name,
  FUSEJIT_TENSORS(FUSEJIT_ROW)
#undef FUSEJIT_ROW
};

enum class Direction : u8 { input, output };

// Which values a tensor has.
enum class Extent : u8 {
  as_x,         // one for each of x's
  as_y,         // one for each of y's, which has half of x's in a gated op
  channels,     // one for each channel, the same in every row or sample
  broadcast,    // one for each channel, and its own shape says in which rows or samples they are the same
  one,          // a single one
  scales,       // one for each run of y's values that share a scale
  units,        // one for each unit that a norm reduces
  reduced,      // the same, in x's shape with size 1 on the reduced axis
  counts,       // one for each index of x's first axis
  angles,       // one for each pair that turns in a head, for each row or for each position
  row_index,    // one for each row, and its own shape says in which rows they are the same
  as_k,         // as x, but with the heads of the keys
  k_channels,   // as `channels`, for the keys
  token_index,  // one for each token, which is all of x's heads
  pages,        // the heads of the keys, for each place of each block of a cache
};

// What gives a tensor its dtype: a key of the spec, the op's arithmetic (`real`), nothing (`single`, for f32), or each
// launch (`index`).
enum class DTypeRule : u8 { op, result, param, input_bias, residual, scale, real, single, table, cache, index };

// What an op must have or be in order to take a tensor.
enum class Needs : u8 {
  nothing,
  residual,
  rows_or_groups,
  quant,
  static_quant,
  dynamic_quant,
  f32_scales,
  centering_norm,
  averaging_norm,
  l2_norm,
  rms_rows,
  gating,
  batches_of_rows,
  rope,
  qkv,
  cache,
  value_cache,
  fp8_key_cache,
  fp8_value_cache,
};

// A set of roles, with one bit for each.
using Roles = u64;

template <class... Each>
constexpr Roles role_set(Each... roles) {
  return (Roles{0} | ... | (Roles{1} << static_cast<int>(roles)));
}

constexpr int count_of(Roles roles) {
  int count = 0;
  for (; roles != 0; roles &= roles - 1) ++count;
  return count;
}

constexpr Role first_of(Roles roles) { return static_cast<Role>(count_of(~roles & (roles - 1))); }
constexpr Roles rest_of(Roles roles) { return roles & (roles - 1); }

// How many of `roles` come before `role`.
constexpr int position_in(Roles roles, Role role) { return count_of(roles & (role_set(role) - 1)); }

// The roles whose row has `wanted` in a column.
template <class T, int N>
constexpr Roles roles_where(const T (&column)[N], T wanted) {
  Roles roles = 0;
  for (int i = 0; i < N; ++i) roles |= Roles{column[i] == wanted} << i;
  return roles;
}

constexpr Roles roles_with(Direction wanted) {
#define FUSEJIT_ROW(name, direction, ...) Direction::direction,
  return roles_where({FUSEJIT_TENSORS(FUSEJIT_ROW)}, wanted);
#undef FUSEJIT_ROW
}

constexpr Roles roles_with(Extent wanted) {
#define FUSEJIT_ROW(name, direction, extent, ...) Extent::extent,
  return roles_where({FUSEJIT_TENSORS(FUSEJIT_ROW)}, wanted);
#undef FUSEJIT_ROW
}

// These are enumerators because NVRTC makes a global of each constexpr variable, which slows loading.
enum : Roles {  // NOLINT(performance-enum-size)
  kInputRoles = roles_with(Direction::input),
  kOutputRoles = roles_with(Direction::output),
  kAsXRoles = roles_with(Extent::as_x),
  kAsYRoles = roles_with(Extent::as_y),
  kFullSizeRoles = kAsXRoles | kAsYRoles,
  kStreamRoles = kFullSizeRoles & kInputRoles,
  kChannelRoles = roles_with(Extent::channels),
  kBroadcastRoles = roles_with(Extent::broadcast),
  kAngleRoles = roles_with(Extent::angles),
  kRowIndexRoles = roles_with(Extent::row_index),
  // The tensors that a kernel reaches by row and column.
  kMatrixRoles = kFullSizeRoles | kChannelRoles | kBroadcastRoles | kAngleRoles | kRowIndexRoles,
};

// Whether a launch may pass one tensor as both.
constexpr bool may_replace(Role output, Role input) {
  return (output == Role::y && input == Role::x) || (output == Role::residual_out && input == Role::residual) ||
         (output == Role::k_out && input == Role::k);
}

}  // namespace fusejit::kernels
