// Device memory, streams and graphs, which the library leaves to its callers. All need a current context.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>

#include "runtime/driver/device.hpp"

namespace fusejit::tools {

#define FUSEJIT_TOOL_DRIVER_FUNCTIONS(FUNCTION) \
  FUNCTION(MemAlloc, 3020)                      \
  FUNCTION(MemFree, 3020)                       \
  FUNCTION(MemcpyHtoD, 3020)                    \
  FUNCTION(MemcpyDtoH, 3020)                    \
  FUNCTION(MemcpyDtoDAsync, 3020)               \
  FUNCTION(MemsetD8, 3020)                      \
  FUNCTION(CtxSynchronize, 2000)                \
  FUNCTION(StreamCreate, 2000)                  \
  FUNCTION(StreamDestroy, 4000)                 \
  FUNCTION(StreamBeginCapture, 10010)           \
  FUNCTION(StreamEndCapture, 10000)             \
  FUNCTION(GraphInstantiateWithFlags, 11040)    \
  FUNCTION(GraphLaunch, 10000)                  \
  FUNCTION(GraphDestroy, 10000)                 \
  FUNCTION(GraphExecDestroy, 10000)             \
  FUNCTION(EventCreate, 2000)                   \
  FUNCTION(EventRecord, 2000)                   \
  FUNCTION(EventElapsedTime, 2000)              \
  FUNCTION(EventDestroy, 4000)

struct ToolDriver {
  FUSEJIT_TOOL_DRIVER_FUNCTIONS(FUSEJIT_DECLARE_DRIVER_FUNCTION)
};

const ToolDriver& tool_driver();

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, CUresult (*)(Handle)>;

void synchronize();
Owned<CUstream> make_stream();
Owned<CUgraphExec> capture(CUstream stream, const std::function<void()>& enqueue);

class DeviceBuffer {
 public:
  // Every byte starts as this. It reads as NaN in each float type, so that an unwritten output shows.
  static constexpr unsigned char kPoison = 0xff;

  explicit DeviceBuffer(std::size_t bytes);

  [[nodiscard]] char* data() const { return memory_.get(); }
  [[nodiscard]] std::size_t size() const { return size_; }

  // These wait for the whole GPU.
  void upload(std::size_t offset, std::string_view bytes) const;
  [[nodiscard]] std::string download(std::size_t offset, std::size_t bytes) const;

  void copy_from(const DeviceBuffer& source, CUstream stream) const;

 private:
  std::unique_ptr<char, void (*)(char*)> memory_;
  std::size_t size_;
};

}  // namespace fusejit::tools
