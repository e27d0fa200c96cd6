#include "runtime/driver/driver.hpp"

#include <dlfcn.h>
#include <fmt/core.h>

#include <fusejit/error.hpp>

#include "runtime/driver/version.hpp"

namespace fusejit::detail {
namespace {

PFN_cuGetProcAddress_v12000 open_driver() {
  void* handle = ::dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) {
    throw DriverError(fmt::format(
        "launching needs an NVIDIA GPU and its driver, and there is none here ({}). Install the driver, or start the "
        "container with GPU access. Prewarming for a named target needs no GPU",
        ::dlerror()));
  }
  void* lookup = ::dlsym(handle, "cuGetProcAddress_v2");
  if (lookup == nullptr) throw DriverError("the NVIDIA driver is older than CUDA 12.0; install release 525 or later");
  return reinterpret_cast<PFN_cuGetProcAddress_v12000>(lookup);
}

Driver initialize() {
  const Driver api;
  if (const CUresult result = api.Init(0); result != CUDA_SUCCESS) {
    throw DriverError(fmt::format(
        "launching needs a GPU, and the driver could not start: {}. Check nvidia-smi and CUDA_VISIBLE_DEVICES; a "
        "process that was forked after its parent used CUDA cannot use it",
        api.describe(result)));
  }
  return api;
}

}  // namespace

void* optional_driver_function(const char* name, int version) {
  static const auto lookup = open_driver();
  void* function = nullptr;  // the lookup can report success and still give none
  return lookup(name, &function, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr) == CUDA_SUCCESS ? function
                                                                                                      : nullptr;
}

void* driver_function(const char* name, int version) {
  if (void* function = optional_driver_function(name, version)) return function;
  throw DriverError(fmt::format("the NVIDIA driver lacks {}; install release 525 or later", name));
}

std::string Driver::version() const {
  int number = 0;
  DriverGetVersion(&number);
  return fmt::format("{}.{}", number / 1000, number % 1000 / 10);
}

std::string Driver::describe(CUresult result) const {
  const char* name = nullptr;
  const char* text = nullptr;
  if (GetErrorName(result, &name) != CUDA_SUCCESS || GetErrorString(result, &text) != CUDA_SUCCESS) {
    return fmt::format("error {}", static_cast<int>(result));
  }
  return fmt::format("{} ({})", text, name);
}

const Driver& driver() {
  static const Driver api = initialize();
  return api;
}

void throw_driver_error(CUresult result, std::string_view action) {
  throw DriverError(fmt::format("could not {}: {}", action, driver().describe(result)));
}

bool driver_is_loaded() { return ::dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD) != nullptr; }

std::optional<int> driver_major_version() {
  try {
    const FUSEJIT_DECLARE_DRIVER_FUNCTION(DriverGetVersion, 2020) int number = 0;
    return DriverGetVersion(&number) == CUDA_SUCCESS ? std::optional(number / 1000) : std::nullopt;
  } catch (const DriverError&) {
    return std::nullopt;
  }
}

}  // namespace fusejit::detail
