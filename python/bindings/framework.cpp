#include "python/bindings/framework.hpp"

#include <algorithm>
#include <array>
#include <string>

namespace fusejit::python {
namespace {

using dlpack::Code;

struct KnownType {
  DType dtype;
  const char* name;
  dlpack::Type type;
};

constexpr auto kTypes = std::to_array<KnownType>({
    {DType::f16, "float16", {Code::ieee, 16, 1}},
    {DType::bf16, "bfloat16", {Code::bfloat, 16, 1}},
    {DType::f32, "float32", {Code::ieee, 32, 1}},
    {DType::f64, "float64", {Code::ieee, 64, 1}},
    {DType::int8, "int8", {Code::signed_int, 8, 1}},
    {DType::fp8_e4m3, "float8_e4m3fn", {Code::e4m3, 8, 1}},
    {DType::fp8_e5m2, "float8_e5m2", {Code::e5m2, 8, 1}},
});
constexpr dlpack::Type kByte{Code::unsigned_int, 8, 1};

[[noreturn]] void refuse(std::string_view name, const std::string& problem) {
  throw ArgumentError(std::string(name) + " " + problem);
}

bool is_packed(const dlpack::Tensor& tensor) {
  std::int64_t stride = 1;
  for (int axis = tensor.rank - 1; tensor.strides != nullptr && axis >= 0; --axis) {
    if (tensor.shape[axis] != 1 && tensor.strides[axis] != stride) return false;
    stride *= tensor.shape[axis];
  }
  return true;
}

DeviceView to_view(std::string_view name, nb::handle object, const dlpack::Tensor& from, DType byte_dtype) {
  if (from.device_type != dlpack::kCuda && from.device_type != dlpack::kCudaManaged) {
    refuse(name, std::string(from.device_type == dlpack::kCpu ? "is on the CPU" : "is on another kind of device") +
                     "; it should be on an NVIDIA GPU");
  }
  if (from.rank > Dims::kMaxRank) refuse(name, "has " + std::to_string(from.rank) + " axes; the limit is 8");
  const auto* const known = from.type == kByte && byte_dtype > DType::int8
                                ? std::ranges::find(kTypes, byte_dtype, &KnownType::dtype)
                                : std::ranges::find(kTypes, from.type, &KnownType::type);
  if (known == kTypes.end()) {
    refuse(name, "is " + std::string(nb::str(nb::handle(nb::getattr(object, "dtype"))).c_str()) +
                     "; it should be of a floating-point type");
  }
  const auto dims = [&](const std::int64_t* values) { return Dims(std::span(values, from.rank)); };
  return {{from.data + from.byte_offset, known->dtype, dims(from.shape), is_packed(from) ? Dims() : dims(from.strides)},
          from.device};
}

template <class T>
const T* contents_of(nb::handle capsule, const char* name) {
  const void* pointer = PyCapsule_GetPointer(capsule.ptr(), name);
  if (pointer == nullptr) throw nb::python_error();
  return static_cast<const T*>(pointer);
}

}  // namespace

Framework::Framework(nb::handle adapter)
    : tensor_type_(adapter.attr("tensor_type")),
      to_capsule_(adapter.attr("to_capsule")),
      stream_(adapter.attr("stream")),
      empty_(adapter.attr("empty")),
      empty_like_(adapter.attr("empty_like")),
      allocator_(adapter.attr("allocator")),
      current_device_(adapter.attr("current_device")),
      mark_written_(adapter.attr("mark_written")) {
  const nb::object capsule = nb::getattr(tensor_type_, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") == 0) return;
  const auto* api = contents_of<dlpack::ExchangeApi>(capsule, "dlpack_exchange_api");
  if (api->major == 1 && api->view != nullptr) api_ = api;
}

DeviceView Framework::view(std::string_view name, nb::handle tensor, DType byte_dtype) const {
  if (!is_tensor(tensor)) {
    refuse(name, std::string("is a ") + nb::inst_name(tensor).c_str() + "; it should be a " +
                     nb::type_name(tensor_type_).c_str() + ", as x is");
  }
  if (api_ == nullptr) {
    const nb::object capsule = to_capsule_(tensor);
    return to_view(name, tensor, *contents_of<dlpack::Tensor>(capsule, "dltensor"), byte_dtype);
  }
  dlpack::Tensor from{};
  if (api_->view(tensor.ptr(), &from) != 0) throw nb::python_error();
  return to_view(name, tensor, from, byte_dtype);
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
  return empty_(x, to_tuple(wanted.shape), to_tuple(wanted.strides), name_of(wanted.dtype));
}

nb::object Framework::allocator(const Tensor& wanted) const {
  nb::object found = allocator_(to_tuple(wanted.shape), to_tuple(wanted.strides), name_of(wanted.dtype));
  return found.is_none() ? nb::object() : found;
}

nb::tuple to_tuple(const Dims& dims) {
  nb::list values;
  for (const std::int64_t value : dims) values.append(value);
  return nb::tuple(values);
}

const char* name_of(DType dtype) { return std::ranges::find(kTypes, dtype, &KnownType::dtype)->name; }

}  // namespace fusejit::python
