#include "python/bindings/tables.hpp"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <vector>

#include "python/bindings/call.hpp"
#include "python/bindings/framework.hpp"
#include "runtime/dispatch/checks.hpp"
#include "runtime/dispatch/overrides.hpp"
#include "runtime/spec/config.hpp"
#include "runtime/spec/shapes.hpp"

namespace fusejit::python {
namespace {

using detail::Role;
using detail::RoleSet;

// A size whose arithmetic is Python's.
struct Size {
  Size(std::int64_t number) : value(nb::int_(number)) {}
  explicit Size(nb::object object) : value(std::move(object)) {}

  Size operator+(const Size& other) const { return Size(value + other.value); }
  Size operator*(const Size& other) const { return Size(value * other.value); }
  Size operator/(const Size& other) const { return Size(value.floor_div(other.value)); }

  nb::object value;
};

struct SymbolicShape : std::vector<Size> {
  using std::vector<Size>::vector;

  [[nodiscard]] int rank() const { return static_cast<int>(size()); }

  [[nodiscard]] nb::tuple to_tuple() const {
    nb::list values;
    for (const Size& size : *this) values.append(size.value);
    return nb::tuple(values);
  }
};

nb::tuple names_of(RoleSet roles) {
  nb::list names;
  for (const Role role : roles) names.append(detail::name_of(role));
  return nb::tuple(names);
}

}  // namespace

nb::dict tensor_names() {
  nb::dict names;
  names["inputs"] = names_of(detail::kInputs);
  names["outputs"] = names_of(detail::kOutputs);
  names["full_size"] = names_of(detail::kFullSize);
  names["modulations"] = names_of(detail::kModulations);
  names["caches"] = names_of(detail::kCaches);
  names["parameters"] = names_of(detail::roles_with(detail::DTypeRule::param));
  names["tables"] = names_of(detail::kAngles);
  return names;
}

nb::dict in_place_pairs() {
  nb::dict pairs;
  for (const Role output : detail::kOutputs) {
    for (const Role input : detail::kInputs) {
      if (kernels::may_replace(output, input)) pairs[nb::cast(detail::name_of(output))] = detail::name_of(input);
    }
  }
  return pairs;
}

nb::dict outputs_of_entry(std::string_view entry, const nb::tuple& x_shape) {
  const detail::OpSpec spec = detail::parse_op(entry);
  SymbolicShape shape;
  for (const nb::handle size : x_shape) shape.emplace_back(nb::borrow(size));
  if (shape.rank() != spec.shape.rank()) throw ArgumentError("x has another rank than the entry's shape");
  nb::dict layouts;
  for (const Role role : spec.tensors.among(detail::kShapedOutputs)) {
    layouts[nb::cast(detail::name_of(role))] =
        nb::make_tuple(shape_of(spec, role, shape).to_tuple(), strides_of(spec, role, shape).to_tuple(),
                       framework_name(dtype_of(spec, role)));
  }
  return layouts;
}

void check_call(std::string_view entry, const nb::dict& arguments) {
  const detail::OpSpec spec = detail::parse_op(entry);
  alignas(double) static constexpr char kNeverRead = 0;
  LaunchArgs args;
  for (const auto& [key, value] : arguments) {
    const auto name = nb::cast<std::string_view>(key);
    if (set_number(args, name, value)) continue;
    const auto [dtype, shape] = nb::cast<std::pair<std::string_view, std::vector<std::int64_t>>>(value);
    detail::tensor_of(args, role_named(name).value()) = {&kNeverRead, dtype_named(name, dtype), Dims(shape)};
  }
  detail::check_x_shape(spec, args.x.shape);
  for (const Role role : spec.tensors.among(detail::kShapedOutputs)) {
    if (Tensor& output = detail::tensor_of(args, role); output.data == nullptr) {
      output = {&kNeverRead, dtype_of(spec, role), shape_of(spec, role, args.x.shape),
                strides_of(spec, role, args.x.shape)};
    }
  }
  detail::check_presence(spec, args);
  detail::check_layout(spec, detail::rules_of(spec), args);
  detail::overridden_scalars(spec, detail::default_scalars(spec), args);
}

}  // namespace fusejit::python
