#include "python/bindings/launcher.hpp"

#include <nanobind/stl/string_view.h>

#include <fusejit/runtime.hpp>
#include <string>

namespace fusejit::python {

nb::dict Launcher::launch(const Framework& framework, const nb::dict& arguments) {
  const nb::object x = x_of(arguments);
  Call call(framework, x);
  const auto shaped = gather(arguments, call);
  const nb::tuple tensors = call.run(*shaped, arguments);
  nb::dict outputs;
  for (std::size_t i = 0; i < shaped->outputs.size(); ++i) outputs[shaped->outputs[i].name] = tensors[i];
  return outputs;
}

nb::list Launcher::launch_on(const Framework& framework, const nb::dict& arguments, std::uintptr_t stream) {
  const nb::object x = x_of(arguments);
  Call call(framework, x);
  const auto shaped = gather(arguments, call);
  nb::list names;
  for (const ShapedOp::Output& output : shaped->outputs) {
    if (arguments.get(output.name, nb::none()).is_none()) {
      throw ArgumentError(std::string(output.layout.name) +
                          " is missing; with stream=, pass every output, as Op.outputs() describes them");
    }
    names.append(output.name);
  }
  call.run_on(reinterpret_cast<Stream>(stream), *shaped);  // NOLINT(performance-no-int-to-ptr): a handle
  return names;
}

std::shared_ptr<const ShapedOp> Launcher::gather(const nb::dict& arguments, Call& call) {
  if (latest_ == nullptr || latest_device_ != call.device() || latest_shape_ != call.x().shape) {
    latest_ = shaped_for(call);
    latest_device_ = call.device();
    latest_shape_ = call.x().shape;
  }
  auto shaped = latest_;  // another thread may replace it whenever Python runs
  for (const auto& [key, value] : arguments) {
    const auto name = nb::cast<std::string_view>(key);
    if (value.is_none() || call.take_tensor(name, value) != nullptr || call.take_scalar(name, value)) {
      continue;
    }
    throw ArgumentError(std::string(name) +
                        " is not a tensor or a scalar of an op; an epilogue's go in the dict `scalars`");
  }
  return shaped;
}

std::shared_ptr<ShapedOp> Launcher::shaped_for(const Call& call) {
  return std::make_shared<ShapedOp>(op_on(call.device()), other_contexts_, call.x().shape);
}

const Op& Launcher::op_on(int device) {
  if (const auto found = by_device_.find(device); found != by_device_.end()) return found->second;
  const Op prepared = [&] {
    const nb::gil_scoped_release unlocked;
    Context context = primary_context(device);
    return context == op_.context() ? op_ : op_.prepared_for(context);
  }();
  return by_device_.try_emplace(device, prepared).first->second;
}

}  // namespace fusejit::python
