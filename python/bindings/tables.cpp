// What Python learns from the library's tables and rules, so that it states none of them again. None of it needs a GPU.
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "python/bindings/module.hpp"
#include "python/bindings/operands.hpp"
#include "runtime/dispatch/overlap.hpp"
#include "runtime/ops/family.hpp"
#include "runtime/spec/call_entry.hpp"
#include "runtime/spec/config.hpp"
#include "runtime/spec/fields.hpp"
#include "runtime/spec/operands.hpp"
#include "runtime/support/text.hpp"

namespace fusejit::python {
namespace {

using detail::OpSpec;
using detail::parse_name;
using Outlines = std::map<std::string, std::pair<std::string, std::vector<std::int64_t>>>;

// A size whose arithmetic is Python's.
struct Size {
  Size(std::int64_t number) : value(nb::int_(number)) {}
  explicit Size(nb::object object) : value(std::move(object)) {}

  Size operator+(const Size& other) const { return Size(value + other.value); }
  Size operator*(const Size& other) const { return Size(value * other.value); }
  Size operator/(const Size& other) const { return Size(value.floor_div(other.value)); }

  nb::object value;
};

template <class Values>
nb::tuple names_of(const Values& values) {
  nb::list names;
  for (const auto value : values) names.append(detail::name_of(value));
  return nb::tuple(names);
}

// A value of the key's type: the names of an enum, or a dict of an object's keys and whether each is required.
template <class T>
nb::object example_of() {
  if constexpr (detail::Optional<T>) {
    return example_of<typename T::value_type>();
  } else if constexpr (detail::HasKeys<T> || std::is_same_v<T, OpSpec>) {
    nb::dict keys;
    detail::visit_keys<T>([&]<class Value>(const char* key, Value T::* /*member*/, detail::Presence presence) {
      keys[key] = nb::make_tuple(example_of<Value>(), presence == detail::Presence::required);
    });
    return keys;
  } else if constexpr (detail::List<T>) {
    return nb::list();
  } else if constexpr (std::is_enum_v<T>) {
    return names_of(detail::values_of<T>());
  } else {
    return nb::cast(std::conditional_t<std::is_same_v<T, Dims>, std::vector<std::int64_t>, T>{});
  }
}

nb::tuple describe_kind(std::string_view name) {
  const auto kind = parse_name<OpKind>(name);
  const auto keys = nb::borrow<nb::dict>(example_of<OpSpec>());
  for (const nb::handle key : keys.keys()) {
    if (!detail::key_applies(nb::cast<std::string_view>(key), kind)) nb::del(keys[key]);
  }
  return nb::make_tuple(names_of(detail::kind_of(kind).tensors), keys);
}

std::string entry_of_call(std::string_view kind, std::string_view options, const Outlines& outlines,
                          const std::vector<std::string>& numbers) {
  std::map<Role, detail::CallTensor> tensors;
  for (const auto& [name, outline] : outlines) tensors[parse_name<Role>(name)] = {outline.first, Dims(outline.second)};
  detail::ScalarSet scalars;
  for (const std::string& name : numbers) scalars.add(parse_name<detail::Scalar>(name));
  return entry_of_call(parse_name<OpKind>(kind), options, tensors, scalars);
}

void check_call(std::string_view entry, const Outlines& outlines, const nb::dict& numbers) {
  const OpSpec spec = detail::parse_op(entry);
  const std::vector<detail::TensorRule> rules = detail::rules_of(spec);
  alignas(double) static constexpr char kNeverRead = 0;
  Operands operands;
  for (const auto& [name, value] : numbers) operands.take_scalar(nb::cast<std::string_view>(name), value);
  for (const auto& [name, outline] : outlines) {
    const Role role = parse_name<Role>(name);
    const bool is_untyped = outline.first == "uint8" && spec.has(role) && detail::is_small_float(dtype_of(spec, role));
    const DType dtype = is_untyped ? dtype_of(spec, role) : dtype_named(name, outline.first);
    operands.set(role, {&kNeverRead, dtype, Dims(outline.second)});
  }
  const Dims x_shape(outlines.at("x").second);
  detail::check_x_shape(spec, x_shape);
  for (const detail::TensorRule& rule : rules) {
    if (!(detail::kShapedOutputs - operands.list.roles()).has(rule.role)) continue;
    operands.set(rule.role, {&kNeverRead, rule.dtype, sizes_by(rule.shape, x_shape), sizes_by(rule.strides, x_shape)});
  }
  detail::Spans spans;
  check_presence(spec, operands.list);
  check_layout(spec, rules, operands.list, spans);
  overridden_scalars(spec, default_scalars(spec), scalars_taken(spec), operands.list);
}

void refuse_overlaps(std::string_view kind, const nb::dict& extents) {
  using Sizes = std::vector<std::int64_t>;
  Operands operands;
  for (const auto& [name, extent] : extents) {
    const auto [address, bytes, shape, strides] =
        nb::cast<std::tuple<std::intptr_t, std::size_t, Sizes, Sizes>>(extent);
    if (std::ranges::count(shape, 0) != 0) continue;
    const DType of_that_size =
        bytes == 1 ? DType::int8 : (bytes == 2 ? DType::f16 : (bytes == 4 ? DType::f32 : DType::f64));
    operands.set(parse_name<Role>(nb::cast<std::string_view>(name)),
                 {std::bit_cast<void*>(address), of_that_size, Dims(shape), Dims(strides)});
  }
  for (const Role output : operands.list.roles().among(detail::kOutputs)) {
    if (detail::overlaps_itself(operands[output])) {
      detail::refuse_argument(name_of(output), "has strides {}, so its elements overlap one another",
                              detail::to_string(operands[output].strides));
    }
    for (const Role other : operands.list.roles() - detail::RoleSet{output}) {
      check_pair(parse_name<OpKind>(kind), operands.list, output, other);
    }
  }
}

}  // namespace

nb::dict tensors_of(const OpSpec& spec, const nb::dict& shapes) {
  std::vector<Size> x_shape;
  for (const nb::handle size : shapes["x"]) x_shape.emplace_back(nb::borrow(size));
  if (std::ssize(x_shape) != spec.shape.rank()) throw ArgumentError("x has another rank than the entry's shape");
  const auto sizes = [&](const detail::ShapeRule& rule) {
    nb::list values;
    for (const Size& size : sizes_by(rule, x_shape)) values.append(size.value);
    return nb::tuple(values);
  };
  nb::dict layouts;
  for (const detail::TensorRule& rule : detail::rules_of(spec)) {
    const nb::object shape = sizes(rule.shape);
    layouts[nb::cast(name_of(rule.role))] =
        nb::make_tuple(rule.shaped_as ? shapes.get(nb::cast(name_of(*rule.shaped_as)), shape) : shape,
                       sizes(rule.strides), framework_name(rule.dtype), rule.strided_axes);
  }
  return layouts;
}

void define_tables(nb::module_& module) {
  nb::dict names;
  names["inputs"] = names_of(detail::kInputs);
  names["outputs"] = names_of(detail::kOutputs);
  names["full_size"] = names_of(detail::kFullSize);
  names["modulations"] = names_of(detail::kModulations);
  names["caches"] = names_of(detail::kCaches);
  names["parameters"] = names_of(detail::kOfParamDType);
  names["operands"] = names_of(detail::kOperands);
  names["tables"] = names_of(detail::kAngles);
  names["numbers"] = names_of(detail::values_of<detail::Scalar>());
  module.attr("names") = names;
  nb::dict pairs_by_kind;
  for (const OpKind kind : detail::values_of<OpKind>()) {
    nb::dict pairs;
    for (const Role output : detail::kind_of(kind).tensors.among(detail::kOutputs)) {
      if (const auto input = detail::family_of(kind).replaced_input(output)) {
        pairs[nb::cast(name_of(output))] = name_of(*input);
      }
    }
    pairs_by_kind[nb::cast(detail::name_of(kind))] = pairs;
  }
  module.attr("in_place_pairs") = pairs_by_kind;
  module.attr("most_strided_runs") = kernels::kLeadingAxes;
  module.def("describe_kind", describe_kind);
  module.def("entry_of_call", entry_of_call);
  module.def("tensors_of_entry", [](std::string_view entry, const nb::dict& shapes) {
    return tensors_of(detail::parse_op(entry), shapes);
  });
  module.def("check_call", check_call);
  module.def("refuse_overlaps", refuse_overlaps);
}

}  // namespace fusejit::python
