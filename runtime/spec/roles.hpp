#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <fusejit/op.hpp>
#include <initializer_list>

#include "runtime/spec/names.hpp"

namespace fusejit::detail {

class RoleSet {
 public:
  struct Iterator {
    std::uint32_t rest;
    Role operator*() const { return static_cast<Role>(std::countr_zero(rest)); }
    void operator++() { rest &= rest - 1; }
    bool operator==(const Iterator&) const = default;
  };

  constexpr RoleSet() = default;
  constexpr RoleSet(std::initializer_list<Role> roles) {
    for (const Role role : roles) add(role);
  }
  static constexpr RoleSet all() { return RoleSet((1U << kernels::kRoles) - 1); }

  constexpr void add(Role role, bool wanted = true) { bits_ |= wanted ? bit(role) : 0; }
  [[nodiscard]] constexpr bool has(Role role) const { return (bits_ & bit(role)) != 0; }
  [[nodiscard]] constexpr bool any() const { return bits_ != 0; }
  [[nodiscard]] constexpr Iterator begin() const { return {bits_}; }
  [[nodiscard]] static constexpr Iterator end() { return {0}; }

  [[nodiscard]] constexpr RoleSet among(RoleSet other) const { return RoleSet(bits_ & other.bits_); }
  constexpr RoleSet operator|(RoleSet other) const { return RoleSet(bits_ | other.bits_); }
  constexpr RoleSet operator-(RoleSet other) const { return RoleSet(bits_ & ~other.bits_); }
  bool operator==(const RoleSet&) const = default;

 private:
  constexpr explicit RoleSet(std::uint32_t bits) : bits_(bits) {}
  static constexpr std::uint32_t bit(Role role) { return 1U << static_cast<int>(role); }

  std::uint32_t bits_ = 0;
};

inline constexpr RoleSet kStatistics{Role::mean, Role::variance, Role::rstd, Role::norm};
inline constexpr RoleSet kOutputs =
    kStatistics | RoleSet{Role::y, Role::residual_out, Role::y_unquantized, Role::scale};
inline constexpr RoleSet kInputs = RoleSet::all() - kOutputs;
// One value for each normalized position or channel.
inline constexpr RoleSet kParameters{Role::weight, Role::bias, Role::input_bias};
// Of x's rank, and broadcast over the axes where they have size 1.
inline constexpr RoleSet kModulations{Role::x_gate, Role::mod_scale, Role::mod_shift};
// One value for each of x's or y's, unless a group norm broadcasts its residual.
inline constexpr RoleSet kFullSize{Role::x, Role::y, Role::residual, Role::residual_out, Role::y_unquantized};

constexpr std::size_t index_of(Role role) { return static_cast<std::size_t>(role); }

inline constexpr std::array<Tensor LaunchArgs::*, kernels::kRoles> kTensorMembers{
    &LaunchArgs::x,          &LaunchArgs::y,         &LaunchArgs::weight,        &LaunchArgs::bias,
    &LaunchArgs::input_bias, &LaunchArgs::residual,  &LaunchArgs::residual_out,  &LaunchArgs::x_gate,
    &LaunchArgs::mod_scale,  &LaunchArgs::mod_shift, &LaunchArgs::y_unquantized, &LaunchArgs::static_scale,
    &LaunchArgs::amax_limit, &LaunchArgs::scale,     &LaunchArgs::mean,          &LaunchArgs::variance,
    &LaunchArgs::rstd,       &LaunchArgs::norm};

inline const Tensor& tensor_of(const LaunchArgs& args, Role role) { return args.*kTensorMembers[index_of(role)]; }
inline Tensor& tensor_of(LaunchArgs& args, Role role) { return args.*kTensorMembers[index_of(role)]; }

}  // namespace fusejit::detail
