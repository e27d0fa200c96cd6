// A launch's operands, as they are gathered from Python's arguments. Callers hold the GIL.
#pragma once

#include <array>
#include <vector>

#include "python/bindings/framework.hpp"
#include "runtime/dispatch/operands.hpp"

namespace fusejit::python {

using detail::Role;

class Operands {
 public:
  Operands() = default;
  Operands(const Operands&) = delete;
  Operands& operator=(const Operands&) = delete;

  // A number, or the dict `scalars`. False if no scalar has that name.
  bool take_scalar(std::string_view name, nb::handle value);
  Tensor& set(Role role, const Tensor& tensor);
  Tensor& operator[](Role role) { return slots_[index_of(role)].tensor; }

  detail::OperandList list;

 private:
  union Slot {
    Slot() {}  // NOLINT(modernize-use-equals-default): a role that the op lacks is never written
    Tensor tensor;
  };
  std::array<Slot, detail::kRoles> slots_;
  std::vector<NamedScalar> epilogue_scalars_;
};

// Those of a framework's tensors, which must outlive it.
class DeviceOperands : public Operands {
 public:
  DeviceOperands(const Framework& of, nb::handle first);

  // Null if no tensor has that name.
  Tensor* take_tensor(std::string_view name, nb::handle value);

  const Framework& framework;
  const nb::handle x;
  int device = 0;
  detail::RoleSet untyped;  // the outputs that came as plain bytes, since CuPy has no fp8
  std::array<nb::handle, detail::kCaches.count()> caches;  // null past those that were given
};

// Raises KeyError if there is none.
nb::object x_of(const nb::dict& arguments);

}  // namespace fusejit::python
