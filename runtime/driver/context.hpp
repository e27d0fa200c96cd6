// Contexts: which one is meant, and how much of its GPU it has.
#pragma once

#include <optional>

#include "runtime/driver/driver.hpp"

namespace fusejit::detail {

// Unlike its address, a context's id is never used again.
using ContextId = unsigned long long;
ContextId id_of(CUcontext context);

// Null if there is none.
CUcontext current_context();

// `context`, or else the current one, or else the first GPU's primary context, which is never released.
CUcontext context_or_default(CUcontext context);

// Whether the stream stands for one of whichever context is current.
inline bool is_default(CUstream stream) {
  return stream == nullptr || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
}

// Where work on the stream runs: for a default stream the current context, or else `fallback`. Null if the driver
// will not say, as some releases of CUDA 12 will not for a green context's stream.
CUcontext context_of(CUstream stream, CUcontext fallback);

// The context to make current for work on the stream by something that belongs to `own`.
inline CUcontext context_to_enter(CUstream stream, CUcontext own) {
  return is_default(stream) ? context_of(stream, own) : own;
}

CUdevice gpu_of(CUcontext context);

// Nothing if the driver cannot tell, as before CUDA 12.4, which has no green contexts.
std::optional<int> sms_of(CUcontext context);

// Makes a context current, and restores the caller's.
class ContextScope {
 public:
  explicit ContextScope(CUcontext context);
  // The same as for context_to_enter(), with one query less.
  ContextScope(CUstream stream, CUcontext own);
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope();

 private:
  void push(CUcontext context);

  bool pushed_ = false;
};

}  // namespace fusejit::detail
