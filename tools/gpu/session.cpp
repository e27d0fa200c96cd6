#include "tools/gpu/session.hpp"

#include <fmt/core.h>

namespace fusejit::tools {
namespace {

using detail::check;

CUdeviceptr address_of(const char* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

char* allocate(std::size_t bytes) {
  CUdeviceptr address = 0;
  if (bytes > 0) check(tool_driver().MemAlloc(&address, bytes), fmt::format("allocate {} bytes on the GPU", bytes));
  return reinterpret_cast<char*>(address);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace

const ToolDriver& tool_driver() {
  static const ToolDriver api;
  return api;
}

void synchronize() { check(tool_driver().CtxSynchronize(), "finish the work on the GPU"); }

Owned<CUstream> make_stream() {
  CUstream stream = nullptr;
  check(tool_driver().StreamCreate(&stream, CU_STREAM_NON_BLOCKING), "create a stream");
  return {stream, tool_driver().StreamDestroy};
}

Owned<CUgraphExec> capture(CUstream stream, const std::function<void()>& enqueue) {
  const ToolDriver& api = tool_driver();
  CUgraph graph = nullptr;
  check(api.StreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL), "start a capture");
  try {
    enqueue();
  } catch (...) {
    if (api.StreamEndCapture(stream, &graph) == CUDA_SUCCESS) api.GraphDestroy(graph);
    throw;
  }
  check(api.StreamEndCapture(stream, &graph), "end a capture");
  const Owned<CUgraph> owner(graph, api.GraphDestroy);
  CUgraphExec executable = nullptr;
  check(api.GraphInstantiateWithFlags(&executable, graph, 0), "instantiate a graph");
  return {executable, api.GraphExecDestroy};
}

DeviceBuffer::DeviceBuffer(std::size_t bytes)
    : memory_(allocate(bytes), [](char* pointer) { tool_driver().MemFree(address_of(pointer)); }), size_(bytes) {
  if (bytes == 0) return;
  check(tool_driver().MemsetD8(address_of(data()), kPoison, bytes), "fill GPU memory");
  synchronize();
}

void DeviceBuffer::upload(std::size_t offset, std::string_view bytes) const {
  if (!bytes.empty()) {
    check(tool_driver().MemcpyHtoD(address_of(data()) + offset, bytes.data(), bytes.size()), "copy to the GPU");
  }
  synchronize();
}

std::string DeviceBuffer::download(std::size_t offset, std::size_t bytes) const {
  synchronize();
  std::string host(bytes, '\0');
  if (bytes > 0) check(tool_driver().MemcpyDtoH(host.data(), address_of(data()) + offset, bytes), "copy from the GPU");
  return host;
}

void DeviceBuffer::copy_from(const DeviceBuffer& source, CUstream stream) const {
  if (size_ > 0) {
    check(tool_driver().MemcpyDtoDAsync(address_of(data()), address_of(source.data()), size_, stream),
          "copy on the GPU");
  }
}

}  // namespace fusejit::tools
