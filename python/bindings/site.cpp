#include "python/bindings/site.hpp"

#include <nanobind/stl/string_view.h>

namespace fusejit::python {
namespace {

bool describes_view(nb::handle value) { return PyTuple_CheckExact(value.ptr()) != 0; }

nb::handle tensor_in(nb::handle value) {
  return describes_view(value) ? nb::handle(nb::borrow<nb::tuple>(value)[0]) : value;
}

Dims to_dims(nb::handle sizes) {
  Dims dims;
  for (const nb::handle size : nb::cast<nb::tuple>(sizes)) dims.push_back(nb::cast<std::int64_t>(size));
  return dims;
}

void narrow_to_view(Tensor& tensor, const nb::tuple& view) {
  const auto offset_bytes = nb::cast<std::int64_t>(view[3]) * static_cast<std::int64_t>(size_of(tensor.dtype));
  tensor = {static_cast<const char*>(tensor.data) + offset_bytes, tensor.dtype, to_dims(view[1]), to_dims(view[2])};
}

}  // namespace

nb::object Site::launch(const nb::args& tensors) {
  if (launcher_.is_valid()) {
    try {
      Call call(framework_, tensors[0]);
      return call.run(*gather(tensors, call), nb::dict());
    } catch (const ArgumentError&) {  // NOLINT(bugprone-empty-catch): Python copies the tensors, or reports the fault
    }
  }
  return launch_in_python(tensors);
}

void Site::launch_into(const nb::args& tensors) {
  if (launcher_.is_valid()) {
    try {
      Call call(framework_, tensor_in(tensors[0]));
      call.run_into(*gather(tensors, call));
      return;
    } catch (const ArgumentError&) {  // NOLINT(bugprone-empty-catch): as above
    }
  }
  launch_in_python(tensors);
}

std::shared_ptr<const ShapedOp> Site::gather(const nb::args& tensors, Call& call) {
  if (tensors.size() != names_.size()) throw ArgumentError("the call has another number of tensors than its site");
  for (std::size_t i = 0; i < names_.size(); ++i) {
    const nb::handle value = tensors[i];
    Tensor* const tensor = call.take_tensor(names_[i], tensor_in(value));
    if (tensor == nullptr) throw ArgumentError(names_[i] + " is not a tensor of an op");
    if (describes_view(value)) narrow_to_view(*tensor, nb::borrow<nb::tuple>(value));
  }
  for (const auto& [name, value] : scalars_) call.take_scalar(nb::cast<std::string_view>(name), value);

  if (latest_ != nullptr && latest_device_ == call.device() && latest_shape_ == call.x().shape) return latest_;
  const nb::object launcher = launcher_;  // another thread may replace it whenever Python runs
  auto shaped = nb::cast<Launcher&>(launcher).shaped_for(call);
  shaped->prepare_to_repeat(framework_, outputs_);
  latest_ = shaped;
  latest_device_ = call.device();
  latest_shape_ = call.x().shape;
  return shaped;
}

nb::object Site::launch_in_python(const nb::args& tensors) {
  const auto result = nb::cast<nb::tuple>(general_(*tensors));
  launcher_ = result[1];
  latest_ = nullptr;
  return result[0];
}

}  // namespace fusejit::python
