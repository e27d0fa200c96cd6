// The CUDA driver, opened on first need and never closed. Failures are DriverError.
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

#include <string>
#include <string_view>

namespace fusejit::detail {

// Each function with the version of its signature, which cuGetProcAddress would otherwise choose.
#define FUSEJIT_DRIVER_FUNCTIONS(FUNCTION)                  \
  FUNCTION(Init, 2000)                                      \
  FUNCTION(DriverGetVersion, 2020)                          \
  FUNCTION(GetErrorName, 6000)                              \
  FUNCTION(GetErrorString, 6000)                            \
  FUNCTION(DeviceGet, 2000)                                 \
  FUNCTION(DeviceGetCount, 2000)                            \
  FUNCTION(DeviceGetName, 2000)                             \
  FUNCTION(DeviceGetAttribute, 2000)                        \
  FUNCTION(DevicePrimaryCtxRetain, 7000)                    \
  FUNCTION(CtxGetCurrent, 4000)                             \
  FUNCTION(CtxGetDevice, 2000)                              \
  FUNCTION(CtxGetId, 12000)                                 \
  FUNCTION(CtxPushCurrent, 4000)                            \
  FUNCTION(CtxPopCurrent, 4000)                             \
  FUNCTION(StreamGetCtx, 9020)                              \
  FUNCTION(MemAllocAsync, 11020)                            \
  FUNCTION(MemFreeAsync, 11020)                             \
  FUNCTION(LibraryLoadData, 12000)                          \
  FUNCTION(LibraryGetKernel, 12000)                         \
  FUNCTION(KernelGetFunction, 12000)                        \
  FUNCTION(FuncGetAttribute, 2020)                          \
  FUNCTION(FuncSetAttribute, 9000)                          \
  FUNCTION(OccupancyMaxActiveBlocksPerMultiprocessor, 6050) \
  FUNCTION(OccupancyMaxActiveClusters, 11070)               \
  FUNCTION(LaunchKernelEx, 11060)

#define FUSEJIT_DECLARE_DRIVER_FUNCTION(name, version) \
  PFN_cu##name##_v##version name =                     \
      reinterpret_cast<PFN_cu##name##_v##version>(::fusejit::detail::driver_function("cu" #name, version));

void* driver_function(const char* name, int version);
// Null if this driver lacks it.
void* optional_driver_function(const char* name, int version);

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
