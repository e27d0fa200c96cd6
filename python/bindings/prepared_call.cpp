#include "python/bindings/prepared_call.hpp"

#include <nanobind/stl/string_view.h>

#include <fusejit/runtime.hpp>

#include "runtime/spec/shapes.hpp"

namespace fusejit::python {
namespace {

void take_all(const nb::dict& arguments, DeviceOperands& operands) {
  for (const auto& [key, value] : arguments) {
    const auto name = nb::cast<std::string_view>(key);
    if (value.is_none() || operands.take_tensor(name, value) != nullptr || operands.take_scalar(name, value)) continue;
    throw ArgumentError(std::string(name) +
                        " is not a tensor or a scalar of an op; an epilogue's go in the dict `scalars`");
  }
}

}  // namespace

std::shared_ptr<PreparedCall> PreparedCall::to_repeat(std::vector<std::string> order) const {
  auto copy = std::make_shared<PreparedCall>(*this);
  copy->order_ = std::move(order);
  copy->latest_ = nullptr;
  return copy;
}

nb::dict PreparedCall::launch(const Framework& framework, const nb::dict& arguments) {
  const nb::object x = x_of(arguments);
  DeviceOperands operands(framework, x);
  const auto shaped = shaped_for(operands);
  take_all(arguments, operands);
  const nb::tuple tensors = run(*shaped, operands, arguments);
  nb::dict outputs;
  for (std::size_t i = 0; i < shaped->outputs.size(); ++i) outputs[shaped->outputs[i].name] = tensors[i];
  return outputs;
}

nb::list PreparedCall::launch_on(const Framework& framework, const nb::dict& arguments, std::uintptr_t stream) {
  const nb::object x = x_of(arguments);
  DeviceOperands operands(framework, x);
  const auto shaped = shaped_for(operands);
  take_all(arguments, operands);
  nb::list names;
  for (const Output& output : shaped->outputs) {
    if (!operands.list.roles().has(output.role)) {
      throw ArgumentError(std::string(output.layout.name) +
                          " is missing; with stream=, pass every output, as Op.outputs() describes them");
    }
    names.append(output.name);
  }
  queue(*shaped, operands, reinterpret_cast<Stream>(stream));  // NOLINT(performance-no-int-to-ptr): a handle
  return names;
}

std::shared_ptr<const PreparedCall::Shaped> PreparedCall::shaped_for(const DeviceOperands& operands) {
  const Dims& shape = operands.list[Role::x].shape;
  if (latest_ != nullptr && latest_->device == operands.device && latest_->x_shape == shape) return latest_;
  const Op& op = op_on(operands.device);
  Shaped shaped{op, operands.device, shape, op.scratch_bytes(shape)};
  for (const NamedTensor& layout : op.outputs(shape)) {
    shaped.outputs.push_back({layout, detail::find_name<Role>(layout.name).value(),
                              nb::str(layout.name.data(), layout.name.size()),
                              order_.empty() ? nb::object() : operands.framework.allocator(layout.tensor)});
  }
  const auto place = [&](const Output& output) { return std::ranges::find(order_, output.layout.name); };
  if (!order_.empty()) std::ranges::sort(shaped.outputs, {}, place);
  auto made = std::make_shared<const Shaped>(std::move(shaped));
  latest_ = made;
  return made;
}

const Op& PreparedCall::op_on(int device) {
  if (const auto found = shared_->by_device.find(device); found != shared_->by_device.end()) return found->second;
  const Op prepared = [&] {
    const nb::gil_scoped_release unlocked;
    Context context = primary_context(device);
    return context == op().context() ? op() : op().prepared_for(context);
  }();
  return shared_->by_device.try_emplace(device, prepared).first->second;
}

nb::tuple PreparedCall::run(const Shaped& shaped, DeviceOperands& operands, const nb::dict& given) const {
  const Framework& framework = operands.framework;
  auto outputs = nb::steal<nb::tuple>(PyTuple_New(std::ssize(shaped.outputs)));
  if (!outputs.is_valid()) throw nb::python_error();
  const bool quick = shaped.outputs[0].allocator.is_valid() && framework.current_device() == shaped.device;
  for (Py_ssize_t i = 0; const auto& [layout, role, name, allocator] : shaped.outputs) {
    nb::object tensor = given.get(name, nb::none());
    if (tensor.is_none() || tensor.is(Py_False)) {
      tensor = quick ? allocator() : framework.allocate(layout.tensor, operands.x, operands[Role::x]);
      operands.set(role, framework.view_of_new(layout.name, tensor, layout.tensor.dtype).tensor);
    } else {
      framework.mark_written(tensor);
    }
    if (PyTuple_SetItem(outputs.ptr(), i++, tensor.release().ptr()) != 0) throw nb::python_error();
  }
  for (const nb::handle cache : operands.caches) {
    if (cache.is_valid()) framework.mark_written(cache);
  }
  run_into(shaped, operands);
  return outputs;
}

void PreparedCall::run_into(const Shaped& shaped, DeviceOperands& operands) const {
  // The frameworks' allocators reuse memory in stream order, so scratch memory may be freed once the launch is queued.
  const Framework& framework = operands.framework;
  nb::object scratch;
  if (const std::size_t bytes = shaped.scratch_bytes; bytes > 0) {
    const Tensor wanted{.dtype = DType::int8, .shape = {static_cast<std::int64_t>(bytes)}};
    scratch = framework.allocate(wanted, operands.x, operands[Role::x]);
    operands.list.scratch = {const_cast<void*>(framework.view_of_new("scratch", scratch).tensor.data), bytes};
  }
  queue(shaped, operands, framework.current_stream(shaped.device));
}

void PreparedCall::queue(const Shaped& shaped, DeviceOperands& operands, Stream stream) const {
  for (const Role role : operands.untyped.among(detail::spec_of(shaped.op).tensors)) {
    const DType codes = operands[role].dtype = dtype_of(detail::spec_of(shaped.op), role);
    if (detail::is_small_float(codes)) continue;
    throw ArgumentError(std::string(detail::name_of(role)) +
                        " is uint8, which stands for fp8 and fp4 only; the op was made for " +
                        std::string(detail::name_of(codes)));
  }
  const nb::gil_scoped_release unlocked;  // the driver blocks when its queue is full
  shared_->other_contexts.launch(shaped.op, operands.list, shaped.scratch_bytes, stream);
}

}  // namespace fusejit::python
