// A launch as the library sees it. api/front.hpp makes one from a public struct.
#pragma once

#include <array>
#include <fusejit/op.hpp>
#include <span>

#include "runtime/spec/keys.hpp"
#include "runtime/spec/roles.hpp"

namespace fusejit::detail {

// Only what is added gets written or read, so a role that an op lacks costs its launch nothing.
class OperandList {
 public:
  // The tensor must outlive the list.
  void add(Role role, const Tensor& tensor) {
    roles_.add(role);
    tensors_[index_of(role)] = &tensor;
  }
  void add(Scalar scalar, double value) {
    scalars_.add(scalar);
    values_[index_of(scalar)] = value;
  }

  [[nodiscard]] RoleSet roles() const { return roles_; }
  [[nodiscard]] ScalarSet scalars() const { return scalars_; }
  const Tensor& operator[](Role role) const { return *tensors_[index_of(role)]; }
  double operator[](Scalar scalar) const { return values_[index_of(scalar)]; }

  std::span<const NamedScalar> epilogue_scalars;
  Scratch scratch;

 private:
  RoleSet roles_;
  ScalarSet scalars_;
  std::array<const Tensor*, kRoles> tensors_;
  std::array<double, kNames<Scalar>.size()> values_;
};

}  // namespace fusejit::detail
