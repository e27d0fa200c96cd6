// The CUDA driver, opened on first need and never closed. Failures are DriverError.
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

#include <string>
#include <string_view>

namespace fusejit::detail {

// Each function with the version of its signature, which cuGetProcAddress would otherwise choose.
#define FUSEJIT_DRIVER_FUNCTIONS(X)                  \
  X(Init, 2000)                                      \
  X(DriverGetVersion, 2020)                          \
  X(GetErrorName, 6000)                              \
  X(GetErrorString, 6000)                            \
  X(DeviceGet, 2000)                                 \
  X(DeviceGetCount, 2000)                            \
  X(DeviceGetName, 2000)                             \
  X(DeviceGetAttribute, 2000)                        \
  X(DevicePrimaryCtxRetain, 7000)                    \
  X(CtxGetCurrent, 4000)                             \
  X(CtxGetDevice, 2000)                              \
  X(CtxPushCurrent, 4000)                            \
  X(CtxPopCurrent, 4000)                             \
  X(LibraryLoadData, 12000)                          \
  X(LibraryGetKernel, 12000)                         \
  X(KernelGetFunction, 12000)                        \
  X(FuncGetAttribute, 2020)                          \
  X(FuncSetAttribute, 9000)                          \
  X(OccupancyMaxActiveBlocksPerMultiprocessor, 6050) \
  X(OccupancyMaxActiveClusters, 11070)               \
  X(MemsetD32Async, 3020)                            \
  X(LaunchKernelEx, 11060)

#define FUSEJIT_DECLARE_DRIVER_FUNCTION(name, version) \
  PFN_cu##name##_v##version name =                     \
      reinterpret_cast<PFN_cu##name##_v##version>(::fusejit::detail::driver_function("cu" #name, version));

void* driver_function(const char* name, int version);

struct Driver {
  FUSEJIT_DRIVER_FUNCTIONS(FUSEJIT_DECLARE_DRIVER_FUNCTION)

  [[nodiscard]] std::string version() const;
  [[nodiscard]] std::string describe(CUresult result) const;
};

// Initializes the driver. A failure is not remembered.
const Driver& driver();

[[noreturn]] void throw_driver_error(CUresult result, std::string_view action);

// `action` completes "could not ...".
inline void check(CUresult result, std::string_view action) {
  if (result != CUDA_SUCCESS) throw_driver_error(result, action);
}

}  // namespace fusejit::detail
