#include "python/bindings/call.hpp"

#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <optional>
#include <string>

#include "runtime/api/spec_of.hpp"
#include "runtime/driver/stream_memory.hpp"
#include "runtime/spec/shapes.hpp"

namespace fusejit::python {
namespace {

using detail::Role;

struct Number {
  std::string_view name;
  std::optional<double> LaunchArgs::* member;
};

constexpr auto kNumbers = std::to_array<Number>({
    {"eps", &LaunchArgs::eps},
    {"residual_alpha", &LaunchArgs::residual_alpha},
    {"weight_offset", &LaunchArgs::weight_offset},
    {"multiplier", &LaunchArgs::multiplier},
    {"min", &LaunchArgs::min},
    {"max", &LaunchArgs::max},
    {"gate_limit", &LaunchArgs::gate_limit},
    {"up_offset", &LaunchArgs::up_offset},
});

double to_number(std::string_view name, nb::handle value) {
  double number = 0;
  if (!nb::try_cast(value, number)) {
    throw ArgumentError(std::string(name) + " is a " + nb::inst_name(value).c_str() + "; it should be a number");
  }
  return number;
}

}  // namespace

std::optional<Role> role_named(std::string_view name) {
  const auto* const row = std::ranges::find(detail::kTensorRows, name, &detail::TensorRow::name);
  if (row == detail::kTensorRows.end()) return std::nullopt;
  return static_cast<Role>(row - detail::kTensorRows.begin());
}

bool set_number(LaunchArgs& args, std::string_view name, nb::handle value) {
  const auto* const number = std::ranges::find(kNumbers, name, &Number::name);
  if (number == kNumbers.end()) return false;
  args.*number->member = to_number(name, value);
  return true;
}

nb::tuple number_names() {
  nb::list names;
  for (const Number& number : kNumbers) names.append(number.name);
  return nb::tuple(names);
}

nb::object x_of(const nb::dict& arguments) {
  static const nb::handle name = PyUnicode_InternFromString("x");  // making the key would take longer than the lookup
  return arguments[name];
}

ShapedOp::ShapedOp(Op prepared, std::shared_ptr<detail::OtherContexts> others, const Dims& shape)
    : op(std::move(prepared)), other_contexts(std::move(others)), scratch_bytes(op.scratch_bytes(shape)) {
  for (const NamedTensor& layout : op.outputs(shape)) {
    outputs.push_back({layout, role_named(layout.name).value(), nb::str(layout.name.data(), layout.name.size()), {}});
  }
}

void ShapedOp::prepare_to_repeat(const Framework& framework, const std::vector<std::string>& order) {
  std::ranges::sort(outputs, {}, [&](const Output& output) { return std::ranges::find(order, output.layout.name); });
  for (Output& output : outputs) output.allocator = framework.allocator(output.layout.tensor);
}

Call::Call(const Framework& framework, nb::handle x) : framework_(framework), x_(x) {
  const DeviceView view = framework.view("x", x);
  args_.x = view.tensor;
  device_ = view.device;
}

Tensor* Call::take_tensor(std::string_view name, nb::handle value) {
  const std::optional<Role> role = role_named(name);
  if (!role) return nullptr;
  if (role == Role::x) return &args_.x;
  const bool is_output = detail::kOutputs.has(*role);
  const DeviceView view = framework_.view(name, value, is_output ? DType::fp8_e4m3 : DType::f32);
  if (view.device != device_) {
    throw ArgumentError(std::string(name) + " is on GPU " + std::to_string(view.device) + "; it should be on GPU " +
                        std::to_string(device_) + ", as x is");
  }
  if (is_output && !view.writable) {
    throw ArgumentError(std::string(name) +
                        " is read-only, or its library exports a copy; an output should be writable");
  }
  untyped_.add(*role, view.untyped);
  if (detail::kCaches.has(*role)) {
    caches_[kernels::position_in(kernels::roles_with(detail::Extent::pages), *role)] = value;
  }
  return &(detail::tensor_of(args_, *role) = view.tensor);
}

bool Call::take_scalar(std::string_view name, nb::handle value) {
  if (set_number(args_, name, value)) return true;
  if (name != "scalars") return false;
  if (!nb::isinstance<nb::dict>(value)) {
    throw ArgumentError(std::string("scalars is a ") + nb::inst_name(value).c_str() + "; it should be a dict");
  }
  for (const auto& [key, item] : nb::borrow<nb::dict>(value)) {
    std::string_view scalar;
    if (!nb::try_cast(key, scalar)) throw ArgumentError("scalars has a key that is not a name");
    if (!item.is_none()) scalars_.push_back({scalar, to_number(scalar, item)});
  }
  return true;
}

nb::tuple Call::run(const ShapedOp& shaped, const nb::dict& arguments) {
  auto outputs = nb::steal<nb::tuple>(PyTuple_New(std::ssize(shaped.outputs)));
  if (!outputs.is_valid()) throw nb::python_error();
  const bool quick = shaped.outputs[0].allocator.is_valid() && framework_.current_device() == device_;
  for (Py_ssize_t i = 0; const auto& [layout, role, name, allocator] : shaped.outputs) {
    nb::object tensor = arguments.get(name, nb::none());
    if (tensor.is_none() || tensor.is(Py_False)) {
      tensor = quick ? allocator() : framework_.allocate(layout.tensor, x_, args_.x);
      detail::tensor_of(args_, role) = framework_.view_of_new(layout.name, tensor, layout.tensor.dtype).tensor;
    } else {
      framework_.mark_written(tensor);
    }
    PyTuple_SET_ITEM(outputs.ptr(), i++, tensor.release().ptr());
  }
  for (const nb::handle cache : caches_) {
    if (cache.is_valid()) framework_.mark_written(cache);
  }
  run_into(shaped);
  return outputs;
}

void Call::run_into(const ShapedOp& shaped) {
  // The frameworks' allocators reuse memory in stream order, so it may be freed once the launch is queued.
  nb::object scratch;
  if (const std::size_t bytes = shaped.scratch_bytes; bytes > 0) {
    scratch = framework_.allocate({.dtype = DType::int8, .shape = {static_cast<std::int64_t>(bytes)}}, x_, args_.x);
    args_.scratch = {const_cast<void*>(framework_.view_of_new("scratch", scratch).tensor.data), bytes};
  }
  launch(shaped, framework_.current_stream(device_));
}

void Call::run_on(Stream stream, const ShapedOp& shaped) {
  std::optional<detail::StreamMemory> scratch;
  if (const std::size_t bytes = shaped.scratch_bytes; bytes > 0) {
    args_.scratch = {scratch.emplace(bytes, shaped.op.context(), stream).data(), bytes};
  }
  launch(shaped, stream);
}

void Call::launch(const ShapedOp& shaped, Stream stream) {
  for (const Role role : untyped_) {
    const DType codes = dtype_of(detail::spec_of(shaped.op), role);
    if (!detail::is_small_float(codes)) {
      throw ArgumentError(std::string(detail::name_of(role)) +
                          " is uint8, which stands for fp8 and fp4 only; the op was made for " +
                          std::string(detail::name_of(codes)));
    }
    detail::tensor_of(args_, role).dtype = codes;
  }
  args_.scalars = scalars_;
  const nb::gil_scoped_release unlocked;  // the driver blocks when its queue is full
  shaped.other_contexts->launch(shaped.op, args_, stream);
}

}  // namespace fusejit::python
