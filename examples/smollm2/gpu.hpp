// What the example needs of the CUDA driver: memory, a stream and a graph.
#pragma once

#include <cuda.h>
#include <dlfcn.h>

#include <bit>
#include <fusejit/fusejit.hpp>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

// Calls the driver without linking it, so that the example also builds where there is none. cuda.h renames many
// functions by macros, which the second macro sees expanded.
#define CUDA(function, ...) CUDA_EXPANDED(function, __VA_ARGS__)
#define CUDA_EXPANDED(function, ...) smollm2::call_driver<decltype(function)>(#function, __VA_ARGS__)

namespace smollm2 {

template <class Function>
void call_driver(const char* name, auto... arguments) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
  auto* const function = reinterpret_cast<Function*>(dlsym(driver, name));
  const CUresult result = function != nullptr ? function(arguments...) : CUDA_ERROR_NOT_FOUND;
  if (result != CUDA_SUCCESS) throw std::runtime_error(name + (" failed with CUDA error " + std::to_string(result)));
}

inline CUdeviceptr address_of(const fusejit::Tensor& tensor) { return reinterpret_cast<CUdeviceptr>(tensor.data); }

// The first GPU, with one stream. All that it makes lasts as long as the program.
class Gpu {
 public:
  Gpu() {
    CUcontext context = nullptr;
    CUDA(cuInit, 0);
    CUDA(cuDevicePrimaryCtxRetain, &context, 0);
    CUDA(cuCtxSetCurrent, context);
    CUDA(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  }

  // With all bits set, which is NaN: reading what was never written cannot go unnoticed.
  [[nodiscard]] fusejit::Tensor allocate(fusejit::DType dtype, const fusejit::Dims& shape) const {
    std::size_t bytes = fusejit::size_of(dtype);
    for (const std::int64_t size : shape) bytes *= size;
    CUdeviceptr memory = 0;
    CUDA(cuMemAlloc, &memory, bytes);
    CUDA(cuMemsetD8Async, memory, 0xFF, bytes, stream);
    return {std::bit_cast<void*>(memory), dtype, shape};
  }

  // The values may change as soon as this returns, since they are not in pinned memory.
  template <class T>
  void upload(const fusejit::Tensor& to, const std::vector<T>& values) const {
    CUDA(cuMemcpyHtoDAsync, address_of(to), values.data(), values.size() * sizeof(T), stream);
  }

  void download(std::span<float> values, const fusejit::Tensor& from) const {
    CUDA(cuMemcpyDtoHAsync, values.data(), address_of(from), values.size_bytes(), stream);
    CUDA(cuStreamSynchronize, stream);
  }

  // Records what `enqueue` puts on the stream, and runs none of it.
  [[nodiscard]] CUgraphExec capture(const auto& enqueue) const {
    CUgraph recording = nullptr;
    CUgraphExec graph = nullptr;
    CUDA(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
    enqueue();
    CUDA(cuStreamEndCapture, stream, &recording);
    CUDA(cuGraphInstantiateWithFlags, &graph, recording, 0);
    CUDA(cuGraphDestroy, recording);
    return graph;
  }

  CUstream stream = nullptr;
};

}  // namespace smollm2
