#include "runtime/driver/context.hpp"

#include <array>
#include <cstddef>
#include <fusejit/runtime.hpp>

namespace fusejit::detail {
namespace {

// CUdevResource, which the headers have only from CUDA 12.4 on. A library built with older ones still needs it.
struct alignas(8) SmResource {
  static constexpr int kType = 1;
  std::array<unsigned char, 96> type_and_padding;
  unsigned sms;
  std::array<unsigned char, 44> rest;
};
#if CUDA_VERSION >= 12040
static_assert(sizeof(SmResource) == sizeof(CUdevResource) && offsetof(SmResource, sms) == offsetof(CUdevResource, sm) &&
              SmResource::kType == CU_DEV_RESOURCE_TYPE_SM);
#endif

}  // namespace

ContextId id_of(CUcontext context) {
  ContextId id = 0;
  check(driver().CtxGetId(context, &id), "identify the stream's context");
  return id;
}

CUcontext current_context() {
  CUcontext context = nullptr;
  check(driver().CtxGetCurrent(&context), "query the current context");
  return context;
}

CUcontext context_or_default(CUcontext context) {
  if (context == nullptr) context = current_context();
  return context != nullptr ? context : primary_context(0);
}

CUcontext context_of(CUstream stream, CUcontext fallback) {
  if (is_default(stream)) {
    CUcontext current = current_context();
    return current != nullptr ? current : fallback;
  }
  CUcontext context = nullptr;
  return driver().StreamGetCtx(stream, &context) == CUDA_SUCCESS ? context : nullptr;
}

CUdevice gpu_of(CUcontext context) {
  const ContextScope scope(context);
  CUdevice device = 0;
  check(driver().CtxGetDevice(&device), "query the context's GPU");
  return device;
}

std::optional<int> sms_of(CUcontext context) {
  static const auto get_resource = reinterpret_cast<CUresult (*)(CUcontext, SmResource*, int)>(
      optional_driver_function("cuCtxGetDevResource", 12040));
  SmResource resource{};
  if (get_resource == nullptr || get_resource(context, &resource, SmResource::kType) != CUDA_SUCCESS) {
    return std::nullopt;
  }
  return static_cast<int>(resource.sms);
}

ContextScope::ContextScope(CUcontext context) {
  if (current_context() != context) push(context);
}

ContextScope::ContextScope(CUstream stream, CUcontext own) {
  CUcontext current = current_context();
  if (current != own && (current == nullptr || !is_default(stream))) push(own);
}

void ContextScope::push(CUcontext context) {
  check(driver().CtxPushCurrent(context), "enter the op's context");
  pushed_ = true;
}

// NOLINTNEXTLINE(bugprone-exception-escape): the constructor has opened the driver
ContextScope::~ContextScope() {
  CUcontext popped = nullptr;
  if (pushed_) driver().CtxPopCurrent(&popped);
}

}  // namespace fusejit::detail
