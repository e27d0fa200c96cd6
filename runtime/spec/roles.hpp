// The table of tensors: the rows of the shared steps, which are in common/tensors.cuh among the kernel templates, and
// then those that each family adds in its tables.hpp. A name has one direction, whichever op takes the tensor.
#pragma once

#include <array>
#include <cstdint>
#include <fusejit/common/tensors.cuh>

#include "runtime/ops/families.hpp"
#include "runtime/spec/names.hpp"
#include "runtime/support/enum_set.hpp"

#define FUSEJIT_TENSORS(ROW) FUSEJIT_STEP_TENSORS(ROW) FUSEJIT_FAMILY_ROWS(TENSORS, ROW)

namespace fusejit::detail {

using kernels::Direction;
using kernels::Extent;

// The steps' roles have the numbers of kernels::Role, so the kernels' sets of roles serve here too.
#define FUSEJIT_ROW(name, ...) name,
enum class Role : std::uint8_t { FUSEJIT_TENSORS(FUSEJIT_ROW) };
#undef FUSEJIT_ROW

using RoleSet = EnumSet<Role, __uint128_t>;

// What gives a tensor its dtype: a key of the spec or its item for an `operand`, the op's arithmetic (`real`), nothing
// (`single`, for f32), each launch (`index`), or the family (`own`).
enum class DTypeRule : std::uint8_t {
  op,
  result,
  param,
  input_bias,
  residual,
  expert_weights,
  scale,
  real,
  single,
  table,
  index,
  operand,
  own
};

struct TensorRow {
  Direction direction;
  Extent extent;
  DTypeRule dtype;
};

#define FUSEJIT_ROW(name, direction, extent, dtype) TensorRow{Direction::direction, Extent::extent, DTypeRule::dtype},
inline constexpr std::array kTensorRows{FUSEJIT_TENSORS(FUSEJIT_ROW)};
#undef FUSEJIT_ROW

inline constexpr std::size_t kRoles = kTensorRows.size();
static_assert(kRoles <= 8 * sizeof(RoleSet));

constexpr const TensorRow& row_of(Role role) { return kTensorRows[index_of(role)]; }

template <class T>
constexpr RoleSet roles_with(T TensorRow::* column, T wanted) {
  RoleSet roles;
  for (std::size_t i = 0; i < kRoles; ++i) roles.add(static_cast<Role>(i), kTensorRows[i].*column == wanted);
  return roles;
}

inline constexpr RoleSet kInputs = roles_with(&TensorRow::direction, Direction::input);
// The outputs that a launch writes whole, and whose shapes follow from the spec and from x's.
inline constexpr RoleSet kShapedOutputs = roles_with(&TensorRow::direction, Direction::output);
inline constexpr RoleSet kCaches = roles_with(&TensorRow::direction, Direction::updated);
inline constexpr RoleSet kOutputs = kShapedOutputs | kCaches;
inline constexpr RoleSet kStepRoles(kernels::kInputRoles | kernels::kOutputRoles);
inline constexpr RoleSet kAsX(kernels::kAsXRoles);
inline constexpr RoleSet kFullSize(kernels::kFullSizeRoles);
inline constexpr RoleSet kStreams(kernels::kStreamRoles);
inline constexpr RoleSet kModulations(kernels::kBroadcastRoles);
inline constexpr RoleSet kAngles(kernels::kAngleRoles);
inline constexpr RoleSet kChoices(kernels::kChoiceRoles);
inline constexpr RoleSet kCombining(kernels::kCombiningRoles);
inline constexpr RoleSet kParameters = roles_with(&TensorRow::extent, Extent::channels);
inline constexpr RoleSet kIndices = roles_with(&TensorRow::dtype, DTypeRule::index);
inline constexpr RoleSet kOfParamDType = roles_with(&TensorRow::dtype, DTypeRule::param);

}  // namespace fusejit::detail
