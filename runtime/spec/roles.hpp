// The host's side of the table of tensors, which is in common/tensors.cuh among the kernel templates.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <fusejit/common/tensors.cuh>
#include <fusejit/op.hpp>
#include <initializer_list>
#include <string_view>

namespace fusejit::detail {

using kernels::DTypeRule;
using kernels::Extent;
using kernels::Needs;
using kernels::Role;

struct TensorRow {
  std::string_view name;
  Extent extent;
  DTypeRule dtype;
  Needs needs;
};

inline constexpr std::array kTensorRows{
#define FUSEJIT_ROW(name, direction, extent, dtype, needs) \
  TensorRow{#name, Extent::extent, DTypeRule::dtype, Needs::needs},
    FUSEJIT_TENSORS(FUSEJIT_ROW)
#undef FUSEJIT_ROW
};

inline constexpr std::size_t kRoles = kTensorRows.size();

// Apart from the rows, because every launch reads it.
inline constexpr std::array kTensorMembers{
#define FUSEJIT_ROW(name, ...) &LaunchArgs::name,
    FUSEJIT_TENSORS(FUSEJIT_ROW)
#undef FUSEJIT_ROW
};

constexpr std::size_t index_of(Role role) { return static_cast<std::size_t>(role); }
constexpr const TensorRow& row_of(Role role) { return kTensorRows[index_of(role)]; }

inline const Tensor& tensor_of(const LaunchArgs& args, Role role) { return args.*kTensorMembers[index_of(role)]; }
inline Tensor& tensor_of(LaunchArgs& args, Role role) { return args.*kTensorMembers[index_of(role)]; }

class RoleSet {
 public:
  struct Iterator {
    kernels::Roles rest;
    Role operator*() const { return static_cast<Role>(std::countr_zero(rest)); }
    void operator++() { rest &= rest - 1; }
    bool operator==(const Iterator&) const = default;
  };

  constexpr RoleSet() = default;
  constexpr explicit RoleSet(kernels::Roles bits) : bits_(bits) {}
  constexpr RoleSet(std::initializer_list<Role> roles) {
    for (const Role role : roles) add(role);
  }
  static constexpr RoleSet all() { return RoleSet(kernels::kInputRoles | kernels::kOutputRoles); }

  constexpr void add(Role role, bool wanted = true) { bits_ |= wanted ? kernels::role_set(role) : 0; }
  [[nodiscard]] constexpr bool has(Role role) const { return (bits_ & kernels::role_set(role)) != 0; }
  [[nodiscard]] constexpr bool any() const { return bits_ != 0; }
  [[nodiscard]] constexpr int count() const { return std::popcount(bits_); }
  [[nodiscard]] constexpr Iterator begin() const { return {bits_}; }
  [[nodiscard]] static constexpr Iterator end() { return {0}; }

  [[nodiscard]] constexpr RoleSet among(RoleSet other) const { return RoleSet(bits_ & other.bits_); }
  constexpr RoleSet operator|(RoleSet other) const { return RoleSet(bits_ | other.bits_); }
  constexpr RoleSet operator-(RoleSet other) const { return RoleSet(bits_ & ~other.bits_); }
  bool operator==(const RoleSet&) const = default;

 private:
  kernels::Roles bits_ = 0;
};

constexpr RoleSet roles_with(DTypeRule rule) {
  RoleSet roles;
  for (std::size_t i = 0; i < kRoles; ++i) roles.add(static_cast<Role>(i), kTensorRows[i].dtype == rule);
  return roles;
}

inline constexpr RoleSet kInputs(kernels::kInputRoles);
inline constexpr RoleSet kOutputs(kernels::kOutputRoles);
inline constexpr RoleSet kAsX(kernels::kAsXRoles);
inline constexpr RoleSet kFullSize(kernels::kFullSizeRoles);
inline constexpr RoleSet kParameters(kernels::kChannelRoles);
inline constexpr RoleSet kModulations(kernels::kBroadcastRoles);
inline constexpr RoleSet kMatrices(kernels::kMatrixRoles);
inline constexpr RoleSet kStatistics(kernels::roles_with(Extent::units) | kernels::roles_with(Extent::reduced));
inline constexpr RoleSet kStreams(kernels::kStreamRoles);
inline constexpr RoleSet kAngles(kernels::kAngleRoles);
inline constexpr RoleSet kIndices = roles_with(DTypeRule::index);
inline constexpr RoleSet kCaches(kernels::roles_with(Extent::pages));
// The outputs whose shapes follow from x's.
inline constexpr RoleSet kShapedOutputs = kOutputs - kCaches;
// An op has these whenever it can, so a spec need not list them.
inline constexpr RoleSet kImplied{Role::x, Role::y, Role::scale, Role::k, Role::v};

}  // namespace fusejit::detail
