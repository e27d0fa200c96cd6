#pragma once

#include <bit>
#include <fusejit/error.hpp>

#include "runtime/driver/context.hpp"

namespace fusejit::detail {

// Device memory for the work that is queued on a stream while this object lives. Taking it and giving it back are
// queued too, so neither waits, and a graph can capture both. Throws DriverError.
class StreamMemory {
 public:
  StreamMemory(std::size_t bytes, CUcontext context, CUstream stream)
      : context_(context_to_enter(stream, context)), stream_(stream) {
    const ContextScope scope(context_);
    check(driver().MemAllocAsync(&address_, bytes, stream_), "allocate scratch memory");
  }
  StreamMemory(const StreamMemory&) = delete;
  StreamMemory& operator=(const StreamMemory&) = delete;
  ~StreamMemory() {
    try {
      const ContextScope scope(context_);
      driver().MemFreeAsync(address_, stream_);
    } catch (const DriverError&) {  // NOLINT(bugprone-empty-catch): the memory went with the context
    }
  }

  [[nodiscard]] void* data() const { return std::bit_cast<void*>(address_); }

 private:
  CUdeviceptr address_ = 0;
  CUcontext context_;
  CUstream stream_;
};

}  // namespace fusejit::detail
