#include "python/bindings/tables.hpp"

#include <nanobind/stl/string_view.h>

#include <vector>

#include "python/bindings/framework.hpp"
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

}  // namespace fusejit::python
