#pragma once

#include "runtime/driver/context.hpp"

namespace fusejit::tests {

// A context with at least so many of the first GPU's SMs, which lives until the process ends. Null if the headers,
// the driver or the GPU cannot make one. With `small_clusters`, the SMs are picked with no regard for clusters.
inline CUcontext make_green_context([[maybe_unused]] int sms, [[maybe_unused]] bool small_clusters = false) {
#if CUDA_VERSION >= 12040
  if (detail::optional_driver_function("cuGreenCtxCreate", 12040) == nullptr) return nullptr;
  const struct {
    FUSEJIT_DECLARE_DRIVER_FUNCTION(DeviceGetDevResource, 12040)
    FUSEJIT_DECLARE_DRIVER_FUNCTION(DevSmResourceSplitByCount, 12040)
    FUSEJIT_DECLARE_DRIVER_FUNCTION(DevResourceGenerateDesc, 12040)
    FUSEJIT_DECLARE_DRIVER_FUNCTION(GreenCtxCreate, 12040)
    FUSEJIT_DECLARE_DRIVER_FUNCTION(CtxFromGreenCtx, 12040)
  } api;
  CUdevResource all{};
  CUdevResource part{};
  unsigned parts = 1;
  detail::check(api.DeviceGetDevResource(0, &all, CU_DEV_RESOURCE_TYPE_SM), "count the SMs");
  if (api.DevSmResourceSplitByCount(&part, &parts, &all, nullptr, small_clusters ? 1 : 0, sms) != CUDA_SUCCESS ||
      parts == 0) {
    return nullptr;
  }
  CUdevResourceDesc description = nullptr;
  CUgreenCtx green = nullptr;
  CUcontext context = nullptr;
  detail::check(api.DevResourceGenerateDesc(&description, &part, 1), "describe some SMs");
  detail::check(api.GreenCtxCreate(&green, description, 0, CU_GREEN_CTX_DEFAULT_STREAM), "make a green context");
  detail::check(api.CtxFromGreenCtx(&context, green), "use a green context");
  return context;
#else
  return nullptr;
#endif
}

}  // namespace fusejit::tests
