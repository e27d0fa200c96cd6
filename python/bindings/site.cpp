// One place in a compiled graph that calls an op. Its options and scalars never change, so a call passes only its
// tensors, in the order of `names`, which starts with x. Callers hold the GIL.
//
// `general` is the Python path. It gets the first call's tensors, and those of any call that the op refuses. It
// launches, and returns its outputs and the call that later calls should try.
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "python/bindings/module.hpp"
#include "python/bindings/prepared_call.hpp"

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

struct Site {
  // Allocates the outputs, and returns them in the order of `outputs`. With `Into`, `names` hold every output instead.
  // In place of a view, which takes a microsecond to make, that form takes the tuple (tensor, shape, strides, offset):
  // in elements from the tensor's first, and with no strides if the view is packed.
  template <bool Into>
  nb::object launch(const nb::args& tensors) {
    if (const auto prepared = call; prepared != nullptr && tensors.size() == names.size()) {
      try {
        DeviceOperands operands(framework, tensor_in(tensors[0]));
        gather(tensors, operands);
        if (!Into) return prepared->run(operands, nb::dict());
        prepared->run_into(operands);
        return nb::none();
      } catch (const ArgumentError&) {  // NOLINT(bugprone-empty-catch): Python copies the tensors, or reports the fault
      }
    }
    const auto result = nb::cast<nb::tuple>(general(*tensors));
    call = nb::cast<const PreparedCall&>(result[1]).to_repeat(outputs);
    return Into ? nb::none() : nb::borrow(result[0]);
  }

  void gather(const nb::args& tensors, DeviceOperands& operands) const {
    for (std::size_t i = 0; i < names.size(); ++i) {
      const nb::handle value = tensors[i];
      Tensor* const tensor = operands.take_tensor(names[i], tensor_in(value));
      if (tensor == nullptr) throw ArgumentError(names[i] + " is not a tensor of an op");
      if (describes_view(value)) narrow_to_view(*tensor, nb::borrow<nb::tuple>(value));
    }
    for (const auto& [name, value] : scalars) operands.take_scalar(nb::cast<std::string_view>(name), value);
  }

  Framework framework;
  std::vector<std::string> names;
  nb::dict scalars;
  std::vector<std::string> outputs;
  nb::object general;
  std::shared_ptr<PreparedCall> call{};  // null at first. Another thread may replace it whenever Python runs
};

}  // namespace

void define_site(nb::module_& module) {
  nb::class_<Site>(module, "Site")
      .def(nb::init<Framework, std::vector<std::string>, nb::dict, std::vector<std::string>, nb::object>())
      .def("launch", &Site::launch<false>)
      .def("launch_into", &Site::launch<true>);
}

}  // namespace fusejit::python
