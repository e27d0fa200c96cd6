#include "runtime/driver/version.hpp"

#include <dlfcn.h>

#include <fusejit/error.hpp>

#include "runtime/driver/driver.hpp"

namespace fusejit::detail {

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
