#include "python/bindings/launcher.hpp"

#include <nanobind/stl/string_view.h>

#include <fusejit/runtime.hpp>
#include <string>

#include "python/bindings/call.hpp"

namespace fusejit::python {

nb::dict Launcher::launch(const Framework& framework, const nb::dict& arguments) {
  const nb::object x = arguments["x"];
  Call call(framework, x);
  const ShapedOp shaped(op_on(call.device()), call.x().shape);
  for (const auto& [key, value] : arguments) {
    const auto name = nb::cast<std::string_view>(key);
    if (value.is_none() || call.take_tensor(name, value, shaped.outputs[0].layout.tensor.dtype) != nullptr ||
        call.take_scalar(name, value)) {
      continue;
    }
    throw ArgumentError(std::string(name) +
                        " is not a tensor or a scalar of an op; an epilogue's go in the dict `scalars`");
  }
  const nb::tuple tensors = call.run(shaped, arguments);
  nb::dict outputs;
  for (std::size_t i = 0; i < shaped.outputs.size(); ++i) outputs[shaped.outputs[i].name] = tensors[i];
  return outputs;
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
