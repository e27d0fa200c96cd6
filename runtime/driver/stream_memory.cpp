#include "runtime/driver/stream_memory.hpp"

#include "runtime/driver/context.hpp"

namespace fusejit::detail {
namespace {

struct PoolFunctions {
  FUSEJIT_DECLARE_DRIVER_FUNCTION(MemAllocAsync, 11020)
  FUSEJIT_DECLARE_DRIVER_FUNCTION(MemFreeAsync, 11020)
};

const PoolFunctions& pool_functions() {
  static const PoolFunctions functions;
  return functions;
}

}  // namespace

StreamMemory::StreamMemory(std::size_t bytes, Context context, Stream stream)
    : context_(context_to_enter(stream, context)), stream_(stream) {
  const ContextScope scope(context_);
  CUdeviceptr address = 0;
  check(pool_functions().MemAllocAsync(&address, bytes, stream_), "allocate scratch memory");
  data_ = reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr): a device address
}

StreamMemory::~StreamMemory() {
  try {
    const ContextScope scope(context_);
    pool_functions().MemFreeAsync(reinterpret_cast<CUdeviceptr>(data_), stream_);
  } catch (const DriverError&) {  // NOLINT(bugprone-empty-catch): the memory went with the context
  }
}

}  // namespace fusejit::detail
