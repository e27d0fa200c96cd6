// The tensors of the shared steps. Kernels, checks, configs and Python all learn from this table what a tensor is.
#pragma once

#include <fusejit/basics.cuh>

// ROW(name, direction, extent, dtype). The name is also that of a member of LaunchArgs and, unless the op implies the
// tensor, of a flag in Spec. Op::outputs() lists outputs in this order, so a new row goes at the end. The host's
// spec/roles.hpp explains the dtypes.
// clang-format off
#define FUSEJIT_STEP_TENSORS(ROW)                           \
  ROW(x,                 input,  as_x,      op)             \
  ROW(y,                 output, as_y,      result)         \
  ROW(weight,            input,  channels,  param)          \
  ROW(bias,              input,  channels,  param)          \
  ROW(input_bias,        input,  channels,  input_bias)     \
  ROW(residual,          input,  as_x,      residual)       \
  ROW(residual_out,      output, as_x,      residual)       \
  ROW(x_gate,            input,  broadcast, op)             \
  ROW(mod_scale,         input,  broadcast, op)             \
  ROW(mod_shift,         input,  broadcast, op)             \
  ROW(y_unquantized,     output, as_y,      op)             \
  ROW(static_scale,      input,  one,       single)         \
  ROW(amax_limit,        input,  one,       single)         \
  ROW(scale,             output, scales,    scale)          \
  ROW(mean,              output, units,     real)           \
  ROW(variance,          output, units,     real)           \
  ROW(rstd,              output, units,     real)           \
  ROW(norm,              output, reduced,   op)             \
  ROW(input_norm_weight, input,  channels,  param)          \
  ROW(gate,              input,  as_x,      op)             \
  ROW(row_counts,        input,  counts,    index)          \
  ROW(cos,               input,  angles,    table)          \
  ROW(sin,               input,  angles,    table)          \
  ROW(positions,         input,  row_index, index)          \
  ROW(expert_weights,    input,  choices,   expert_weights) \
  ROW(sources,           input,  choices,   index)          \
  ROW(experts,           input,  choices,   index)          \
  ROW(expert_bias,       input,  experts,   op)             \
  ROW(in1,               input,  as_x,      operand)        \
  ROW(in2,               input,  as_x,      operand)        \
  ROW(in3,               input,  as_x,      operand)        \
  ROW(in4,               input,  as_x,      operand)        \
  ROW(in5,               input,  as_x,      operand)        \
  ROW(in6,               input,  as_x,      operand)        \
  ROW(in7,               input,  as_x,      operand)
// clang-format on

namespace fusejit::kernels {

enum class Role : u8 {
#define FUSEJIT_ROW(name, ...) name,
  FUSEJIT_STEP_TENSORS(FUSEJIT_ROW)
#undef FUSEJIT_ROW
};

// A launch writes only part of an `updated` tensor, such as a cache.
enum class Direction : u8 { input, output, updated };

// Which values a tensor has.
enum class Extent : u8 {
  as_x,       // one for each of x's, unless the op says that the tensor is broadcast
  as_y,       // one for each of y's, which has half of x's in a gated op
  channels,   // one for each channel, the same in every row or sample
  broadcast,  // one for each channel, and its own shape says in which rows or samples they are the same
  one,        // a single one
  scales,     // one for each run of y's values that share a scale
  units,      // one for each unit that a norm reduces
  reduced,    // the same, in x's shape with size 1 on the reduced axis
  counts,     // one for each index of x's first axis
  angles,     // one for each pair that turns in a head, for each row or for each position
  row_index,  // one for each row, and its own shape says in which rows they are the same
  choices,    // one for each of x's rows, where those along its last leading axis are summed
  experts,    // one for each expert and channel
  own,        // its family says which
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
  return roles_where({FUSEJIT_STEP_TENSORS(FUSEJIT_ROW)}, wanted);
#undef FUSEJIT_ROW
}

constexpr Roles roles_with(Extent wanted) {
#define FUSEJIT_ROW(name, direction, extent, ...) Extent::extent,
  return roles_where({FUSEJIT_STEP_TENSORS(FUSEJIT_ROW)}, wanted);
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
  kChoiceRoles = roles_with(Extent::choices),
  kCombiningRoles = kChoiceRoles | roles_with(Extent::experts),
  kOperandRoles = role_set(Role::in7) * 2 - role_set(Role::in1),
  // The tensors that a kernel reaches by row and column.
  kMatrixRoles = kFullSizeRoles | kChannelRoles | kBroadcastRoles | kAngleRoles | kRowIndexRoles | kChoiceRoles,
};

}  // namespace fusejit::kernels
