// Tensors and streams of PyTorch or CuPy.
#pragma once

#include <nanobind/nanobind.h>

#include <fusejit/tensor.hpp>
#include <string_view>

#include "python/bindings/dlpack.hpp"

namespace fusejit::python {

namespace nb = nanobind;

struct DeviceView {
  Tensor tensor;  // with no strides if it is packed
  int device = 0;
};

// Goes through DLPack's C interface where the framework has it, and otherwise through `adapter`, which is a
// fusejit._frameworks.Framework.
class Framework {
 public:
  explicit Framework(nb::handle adapter);

  [[nodiscard]] bool is_tensor(nb::handle object) const {
    return PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(tensor_type_.ptr())) != 0;
  }

  // The view is valid while `tensor` lives. Bytes stand for codes of `byte_dtype`. An error names the tensor.
  [[nodiscard]] DeviceView view(std::string_view name, nb::handle tensor, DType byte_dtype = DType::f32) const;

  [[nodiscard]] Stream current_stream(int device) const;

  // On the device of `x`, whose view is `x_view`.
  [[nodiscard]] nb::object allocate(const Tensor& wanted, nb::handle x, const Tensor& x_view) const;

  // A quicker way to allocate such a tensor on the current device, to call with no arguments. Null if there is none.
  [[nodiscard]] nb::object allocator(const Tensor& wanted) const;
  [[nodiscard]] int current_device() const { return nb::cast<int>(current_device_()); }

  void mark_written(nb::handle tensor) const { mark_written_(tensor); }

 private:
  nb::object tensor_type_;
  nb::object to_capsule_;
  nb::object stream_;
  nb::object empty_;
  nb::object empty_like_;
  nb::object allocator_;
  nb::object current_device_;
  nb::object mark_written_;
  const dlpack::ExchangeApi* api_ = nullptr;
};

nb::tuple to_tuple(const Dims& dims);
const char* name_of(DType dtype);

}  // namespace fusejit::python
