#include "python/bindings/operands.hpp"

#include <nanobind/stl/string_view.h>

#include <memory>
#include <string>

namespace fusejit::python {
namespace {

double to_number(std::string_view name, nb::handle value) {
  double number = 0;
  if (!nb::try_cast(value, number)) {
    throw ArgumentError(std::string(name) + " is a " + nb::inst_name(value).c_str() + "; it should be a number");
  }
  return number;
}

}  // namespace

bool Operands::take_scalar(std::string_view name, nb::handle value) {
  if (const auto scalar = detail::find_name<detail::Scalar>(name)) {
    list.add(*scalar, to_number(name, value));
    return true;
  }
  if (name != "scalars") return false;
  if (!nb::isinstance<nb::dict>(value)) {
    throw ArgumentError(std::string("scalars is a ") + nb::inst_name(value).c_str() + "; it should be a dict");
  }
  for (const auto& [key, item] : nb::borrow<nb::dict>(value)) {
    std::string_view scalar;
    if (!nb::try_cast(key, scalar)) throw ArgumentError("scalars has a key that is not a name");
    if (!item.is_none()) epilogue_scalars_.push_back({scalar, to_number(scalar, item)});
  }
  list.epilogue_scalars = epilogue_scalars_;
  return true;
}

Tensor& Operands::set(Role role, const Tensor& tensor) {
  list.add(role, *std::construct_at(&slots_[index_of(role)].tensor, tensor));
  return (*this)[role];
}

DeviceOperands::DeviceOperands(const Framework& of, nb::handle first) : framework(of), x(first) {
  const DeviceView view = framework.view("x", x);
  set(Role::x, view.tensor);
  device = view.device;
}

Tensor* DeviceOperands::take_tensor(std::string_view name, nb::handle value) {
  const std::optional<Role> role = detail::find_name<Role>(name);
  if (!role) return nullptr;
  if (role == Role::x) return &(*this)[Role::x];
  const bool is_output = detail::kOutputs.has(*role);
  const DeviceView view = framework.view(name, value, DType::fp8_e4m3);
  if (view.device != device) {
    throw ArgumentError(std::string(name) + " is on GPU " + std::to_string(view.device) + "; it should be on GPU " +
                        std::to_string(device) + ", as x is");
  }
  if (is_output && !view.writable) {
    throw ArgumentError(std::string(name) +
                        " is read-only, or its library exports a copy; an output should be writable");
  }
  untyped.add(*role, view.untyped);
  if (detail::kCaches.has(*role)) {
    caches[(list.roles().among(detail::kCaches) - detail::RoleSet{*role}).count()] = value;
  }
  return &set(*role, view.tensor);
}

nb::object x_of(const nb::dict& arguments) {
  static const nb::handle name = PyUnicode_InternFromString("x");  // making the key would take longer than the lookup
  return arguments[name];
}

}  // namespace fusejit::python
