#include "python/bindings/framework.hpp"

#include <algorithm>
#include <string>

#include "runtime/spec/formats.hpp"

namespace fusejit::python {
namespace {

using detail::ForeignNames;
using detail::is_small_float;
using detail::kForeignNames;

constexpr dlpack::Type kByte{1, 8, 1};

dlpack::Type dlpack_type(const ForeignNames& row) {
  const int values = detail::values_in_element(row.dtype);
  return {row.dlpack_code, static_cast<std::uint8_t>(8 * size_of(row.dtype) / values),
          static_cast<std::uint16_t>(values)};
}

[[noreturn]] void refuse(std::string_view name, const std::string& problem) {
  throw ArgumentError(std::string(name) + " " + problem);
}

[[noreturn]] void refuse_dtype(std::string_view name, const std::string& dtype) {
  refuse(name,
         "is " + dtype + "; it should be of a floating-point type, int32 or int64 for an index, or bool for a mask");
}

bool is_packed(const dlpack::Tensor& tensor) {
  std::int64_t stride = 1;
  for (int axis = tensor.rank - 1; tensor.strides != nullptr && axis >= 0; --axis) {
    if (tensor.shape[axis] != 1 && tensor.strides[axis] != stride) return false;
    stride *= tensor.shape[axis];
  }
  return true;
}

std::string dtype_name(nb::handle tensor) {
  return nb::str(nb::handle(nb::getattr(tensor, "dtype", nb::str("of another type")))).c_str();
}

// Where a framework cannot export fp8 or fp4, such a tensor crosses as bytes, and its own dtype says what they are.
const ForeignNames* type_of_bytes(nb::handle tensor) {
  const std::string name = dtype_name(tensor);
  return std::ranges::find_if(kForeignNames, [&](const ForeignNames& known) {
    return is_small_float(known.dtype) && name.ends_with(known.framework);
  });
}

DeviceView to_view(std::string_view name, nb::handle object, const dlpack::Tensor& from, DType byte_dtype) {
  if (from.device_type != dlpack::kCuda && from.device_type != dlpack::kCudaManaged) {
    refuse(name, std::string(from.device_type == dlpack::kCpu ? "is on the CPU" : "is on another kind of device") +
                     "; it should be on an NVIDIA GPU");
  }
  if (from.rank > Dims::kMaxRank) refuse(name, "has " + std::to_string(from.rank) + " axes; the limit is 8");
  const bool is_bytes = from.type == kByte;
  const auto* const known = is_bytes ? type_of_bytes(object) : std::ranges::find(kForeignNames, from.type, dlpack_type);
  const bool untyped = known == kForeignNames.end();
  if (untyped && !(is_bytes && is_small_float(byte_dtype))) refuse_dtype(name, dtype_name(object));
  const auto dims = [&](const std::int64_t* values) { return Dims(std::span(values, from.rank)); };
  return {.tensor = {from.data + from.byte_offset, untyped ? byte_dtype : known->dtype, dims(from.shape),
                     is_packed(from) ? Dims() : dims(from.strides)},
          .device = from.device,
          .untyped = untyped};
}

template <class T>
const T* contents_of(nb::handle capsule, const char* name) {
  const void* pointer = PyCapsule_GetPointer(capsule.ptr(), name);
  if (pointer == nullptr) throw nb::python_error();
  return static_cast<const T*>(pointer);
}

DeviceView view_in_capsule(std::string_view name, nb::handle object, nb::handle capsule, DType byte_dtype) {
  if (PyCapsule_IsValid(capsule.ptr(), "dltensor") != 0) {
    return to_view(name, object, *contents_of<dlpack::Tensor>(capsule, "dltensor"), byte_dtype);
  }
  using Versioned = dlpack::VersionedTensor;
  const auto* const versioned = PyCapsule_IsValid(capsule.ptr(), "dltensor_versioned") != 0
                                    ? contents_of<Versioned>(capsule, "dltensor_versioned")
                                    : nullptr;
  if (versioned == nullptr || versioned->major != 1) refuse(name, "is not an unused capsule of DLPack 0 or 1");
  DeviceView view = to_view(name, object, versioned->tensor, byte_dtype);
  view.writable = (versioned->flags & (Versioned::kReadOnly | Versioned::kIsCopy)) == 0;
  return view;
}

}  // namespace

Framework::Framework(nb::handle adapter)
    : tensor_type_(adapter.attr("tensor_type")),
      plain_subclasses_(adapter.attr("plain_subclasses")),
      is_negated_(adapter.attr("is_negated")),
      storage_offset_(adapter.attr("storage_offset")),
      to_capsule_(adapter.attr("to_capsule")),
      stream_(nb::getattr(adapter, "stream", nb::none())),
      empty_(nb::getattr(adapter, "empty", nb::none())),
      empty_like_(nb::getattr(adapter, "empty_like", nb::none())),
      allocator_(nb::getattr(adapter, "allocator", nb::none())),
      current_device_(nb::getattr(adapter, "current_device", nb::none())),
      mark_written_(nb::getattr(adapter, "mark_written", nb::none())) {
  const nb::object capsule = adapter.attr("exchange_api")();
  if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") == 0) return;
  const auto* api = contents_of<dlpack::ExchangeApi>(capsule, "dlpack_exchange_api");
  if (api->major == 1 && api->view != nullptr) api_ = api;
}

DeviceView Framework::view(std::string_view name, nb::handle tensor, DType byte_dtype) const {
  if (!is_tensor(tensor)) {
    refuse(name, std::string("is a ") + nb::inst_name(tensor).c_str() + "; it should be a " +
                     nb::type_name(tensor_type_).c_str() + ", as x is");
  }
  if (has_plain_type(tensor) && (is_negated_.is_none() || is_negated_(tensor).is(Py_False))) {
    const DeviceView found = view_of_new(name, tensor, byte_dtype);
    if (!lacks_memory(tensor, found.tensor)) return found;
  }
  refuse(name, "is not a plain tensor in memory");
}

DeviceView Framework::view_of_new(std::string_view name, nb::handle tensor, DType byte_dtype) const {
  try {
    if (api_ == nullptr) return view_in_capsule(name, tensor, to_capsule_(tensor), byte_dtype);
    dlpack::Tensor from{};
    if (api_->view(tensor.ptr(), &from) != 0) throw nb::python_error();
    return to_view(name, tensor, from, byte_dtype);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    const std::string cause = nb::str(error.value()).c_str();
    refuse(name, "cannot be read through DLPack: " + cause.substr(0, cause.find('\n')));
  }
}

nb::tuple Framework::locate(std::string_view name, nb::handle tensor) const {
  const Tensor found = view_of_new(name, tensor, DType::fp8_e4m3).tensor;
  return nb::make_tuple(reinterpret_cast<std::uintptr_t>(found.data), size_of(found.dtype), to_tuple(found.shape),
                        to_tuple(found.strides));
}

bool Framework::has_plain_type(nb::handle tensor) const {
  const nb::handle type = tensor.type();
  return type.is(tensor_type_) || plain_subclasses_.is_none() ||
         PySet_Contains(plain_subclasses_.ptr(), type.ptr()) == 1;
}

// A view into storage that was freed, or never allocated, reports its offset as its address. Real addresses are
// seldom this low, so the usual call asks nothing of the framework.
bool Framework::lacks_memory(nb::handle tensor, const Tensor& view) const {
  constexpr std::uintptr_t kLargestOffset = std::uintptr_t{1} << 40;
  const auto address = reinterpret_cast<std::uintptr_t>(view.data);
  return address != 0 && address < kLargestOffset && !storage_offset_.is_none() &&
         nb::cast<std::uintptr_t>(storage_offset_(tensor)) * size_of(view.dtype) == address;
}

Stream Framework::current_stream(int device) const {
  void* stream = nullptr;
  if (api_ == nullptr) {
    stream = PyLong_AsVoidPtr(stream_(device).ptr());
    if (PyErr_Occurred() != nullptr) throw nb::python_error();
  } else if (api_->current_stream(dlpack::kCuda, device, &stream) != 0) {
    throw nb::python_error();
  }
  return static_cast<Stream>(stream);
}

nb::object Framework::allocate(const Tensor& wanted, nb::handle x, const Tensor& x_view) const {
  if (wanted.dtype == x_view.dtype && wanted.shape == x_view.shape && wanted.strides.rank() == 0 &&
      x_view.strides.rank() == 0) {
    return empty_like_(x);
  }
  return empty_(x, to_tuple(wanted.shape), to_tuple(wanted.strides), framework_name(wanted.dtype));
}

nb::object Framework::allocator(const Tensor& wanted) const {
  nb::object found = allocator_(to_tuple(wanted.shape), to_tuple(wanted.strides), framework_name(wanted.dtype));
  return found.is_none() ? nb::object() : found;
}

nb::tuple to_tuple(const Dims& dims) {
  nb::list values;
  for (const std::int64_t value : dims) values.append(value);
  return nb::tuple(values);
}

DType dtype_named(std::string_view tensor, std::string_view name) {
  const auto* const known =
      std::ranges::find(kForeignNames, name, [](const ForeignNames& each) { return each.framework; });
  if (known == kForeignNames.end()) refuse_dtype(tensor, std::string(name));
  return known->dtype;
}

}  // namespace fusejit::python
