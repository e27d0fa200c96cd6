// The parts of DLPack's binary interface, major version 1, that the bindings read.
#pragma once

#include <cstdint>

namespace fusejit::python::dlpack {

inline constexpr std::int32_t kCpu = 1;
inline constexpr std::int32_t kCuda = 2;
inline constexpr std::int32_t kCudaManaged = 13;

struct Type {
  std::uint8_t code;
  std::uint8_t bits;
  std::uint16_t lanes;

  bool operator==(const Type&) const = default;
};

// A capsule named "dltensor" points to a struct that starts with one.
struct Tensor {
  char* data;
  std::int32_t device_type;
  std::int32_t device;
  std::int32_t rank;
  Type type;
  const std::int64_t* shape;
  const std::int64_t* strides;  // null for packed
  std::uint64_t byte_offset;
};

// In a capsule named "dltensor_versioned".
struct VersionedTensor {
  static constexpr std::uint64_t kReadOnly = 1;
  static constexpr std::uint64_t kIsCopy = 2;

  std::uint32_t major;
  std::uint32_t minor;
  void* owner;
  void* deleter;
  std::uint64_t flags;
  Tensor tensor;
};

// In the capsule `__dlpack_c_exchange_api__` of a tensor type. Its functions return 0, or set a Python error.
struct ExchangeApi {
  std::uint32_t major;
  std::uint32_t minor;
  const void* older_api;
  void* allocate;
  void* export_owned;
  void* import_owned;
  int (*view)(void* object, Tensor* into);  // may be null
  int (*current_stream)(std::int32_t device_type, std::int32_t device, void** into);
};

}  // namespace fusejit::python::dlpack
