// Tensors and streams of PyTorch or CuPy, or bare DLPack capsules.
#pragma once

#include <nanobind/nanobind.h>

#include <fusejit/tensor.hpp>
#include <string_view>

#include "python/bindings/dlpack.hpp"
#include "runtime/spec/names.hpp"

namespace fusejit::python {

namespace nb = nanobind;

struct DeviceView {
  Tensor tensor;  // with no strides if it is packed
  int device = 0;
  bool writable = true;
  bool untyped = false;  // it holds plain bytes, and `tensor` has the dtype that was asked for
};

// Goes through DLPack's C interface where the framework has it, and otherwise through `adapter`, which is a
// fusejit._interop.framework.Framework. One that is only an Adapter can view tensors, and nothing more.
class Framework {
 public:
  explicit Framework(nb::handle adapter);

  [[nodiscard]] bool is_tensor(nb::handle object) const {
    return PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(tensor_type_.ptr())) != 0;
  }

  // The view is valid while `tensor` lives. Bytes stand for codes of `byte_dtype`. It refuses, by name, a tensor
  // whose values are not simply what its memory holds.
  [[nodiscard]] DeviceView view(std::string_view name, nb::handle tensor, DType byte_dtype = DType::f32) const;

  // The same with fewer checks, for a tensor that was just allocated.
  [[nodiscard]] DeviceView view_of_new(std::string_view name, nb::handle tensor, DType byte_dtype = DType::f32) const;

  // For Python: the address, the bytes of an element, the shape and the strides.
  [[nodiscard]] nb::tuple locate(std::string_view name, nb::handle tensor) const;

  [[nodiscard]] Stream current_stream(int device) const;

  // On the device of `x`, whose view is `x_view`.
  [[nodiscard]] nb::object allocate(const Tensor& wanted, nb::handle x, const Tensor& x_view) const;

  // A quicker way to allocate such a tensor on the current device, to call with no arguments. Null if there is none.
  [[nodiscard]] nb::object allocator(const Tensor& wanted) const;
  [[nodiscard]] int current_device() const { return nb::cast<int>(current_device_()); }

  void mark_written(nb::handle tensor) const { mark_written_(tensor); }

 private:
  [[nodiscard]] bool has_plain_type(nb::handle tensor) const;
  [[nodiscard]] bool lacks_memory(nb::handle tensor, const Tensor& view) const;

  nb::object tensor_type_;
  nb::object plain_subclasses_;
  nb::object is_negated_;
  nb::object storage_offset_;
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
inline const char* framework_name(DType dtype) { return detail::foreign_names(dtype).framework; }

// The inverse. Throws an ArgumentError about `tensor` for a name that the library has no type for.
DType dtype_named(std::string_view tensor, std::string_view name);

}  // namespace fusejit::python
