// What the example needs of the CUDA runtime and cuBLAS: memory, a stream, a matrix product and a graph.
#pragma once

#include <cublas_v2.h>
#include <cuda_runtime_api.h>

#include <memory>
#include <source_location>
#include <stdexcept>
#include <string>
#include <vector>

#include "files.hpp"

namespace smollm2 {

[[noreturn]] inline void fail(const char* cause, const std::source_location& where) {
  throw std::runtime_error(std::string(where.file_name()) + ":" + std::to_string(where.line()) + ": " + cause);
}

inline void check(cudaError_t status, std::source_location where = std::source_location::current()) {
  if (status != cudaSuccess) fail(cudaGetErrorString(status), where);
}

inline void check(cublasStatus_t status, std::source_location where = std::source_location::current()) {
  if (status != CUBLAS_STATUS_SUCCESS) fail(cublasGetStatusString(status), where);
}

template <auto Destroy>
struct Destroyer {
  void operator()(auto* handle) const { Destroy(handle); }
};

// Owns a handle, which is a pointer.
template <class Handle, auto Destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<Destroy>>;

// Its copies go through the default stream, so they keep their order with the work of a Gpu.
template <class T>
class DeviceArray {
 public:
  // With all bits set, which is NaN in bf16: reading what was never written cannot go unnoticed.
  explicit DeviceArray(std::size_t count) : count_(count) {
    void* memory = nullptr;
    check(cudaMalloc(&memory, count * sizeof(T)));
    data_.reset(static_cast<T*>(memory));
    check(cudaMemset(memory, 0xFF, count * sizeof(T)));
  }
  explicit DeviceArray(const std::vector<T>& values) : DeviceArray(values.size()) { upload(values); }

  [[nodiscard]] T* data() const { return data_.get(); }

  void upload(const std::vector<T>& values) const {
    if (values.size() > count_) throw std::length_error("there are more values than the array holds");
    check(cudaMemcpy(data(), values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice));
  }

  [[nodiscard]] std::vector<T> download() const {
    std::vector<T> values(count_);
    check(cudaMemcpy(values.data(), data(), count_ * sizeof(T), cudaMemcpyDeviceToHost));
    return values;
  }

 private:
  std::size_t count_;
  Owned<T*, cudaFree> data_;
};

// A linear layer's weight, as PyTorch holds it: [outputs, inputs].
struct Matrix {
  Matrix(const std::filesystem::path& file, int output_count, int input_count)
      : outputs(output_count), inputs(input_count), values(read_values<Bf16>(file, outputs * inputs)) {}

  int outputs;
  int inputs;
  DeviceArray<Bf16> values;
};

using Graph = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

// A stream, and cuBLAS on it.
class Gpu {
 public:
  Gpu() {
    cudaStream_t created_stream = nullptr;
    check(cudaStreamCreate(&created_stream));
    stream_.reset(created_stream);
    cublasHandle_t handle = nullptr;
    check(cublasCreate(&handle));
    cublas_.reset(handle);
    check(cublasSetStream(handle, stream()));
    // Without a workspace of ours, cuBLAS would put allocations into a graph.
    check(cublasSetWorkspace(handle, workspace_.data(), kWorkspaceBytes));
    check(cublasSetMathMode(handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION));
  }

  [[nodiscard]] cudaStream_t stream() const { return stream_.get(); }

  // y[rows, outputs] = x[rows, inputs] * weight^T, summed in f32. cuBLAS reads matrices by columns, so it sees each of
  // the three transposed, and is asked for y^T = weight * x^T.
  void multiply(const DeviceArray<Bf16>& x, const Matrix& weight, const DeviceArray<Bf16>& y, int rows) const {
    const float one = 1;
    const float zero = 0;
    check(cublasGemmEx(cublas_.get(), CUBLAS_OP_T, CUBLAS_OP_N, weight.outputs, rows, weight.inputs, &one,
                       weight.values.data(), CUDA_R_16BF, weight.inputs, x.data(), CUDA_R_16BF, weight.inputs, &zero,
                       y.data(), CUDA_R_16BF, weight.outputs, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
  }

  // Records what `enqueue` puts on the stream, and runs none of it.
  [[nodiscard]] Graph capture(const auto& enqueue) const {
    // The relaxed mode lets cuBLAS set itself up for sizes that it has not met yet.
    check(cudaStreamBeginCapture(stream(), cudaStreamCaptureModeRelaxed));
    enqueue();
    cudaGraph_t recording = nullptr;
    check(cudaStreamEndCapture(stream(), &recording));
    const Owned<cudaGraph_t, cudaGraphDestroy> owner(recording);
    cudaGraphExec_t graph = nullptr;
    check(cudaGraphInstantiateWithFlags(&graph, recording, 0));
    return Graph(graph);
  }

  void replay(const Graph& graph) const { check(cudaGraphLaunch(graph.get(), stream())); }

 private:
  static constexpr std::size_t kWorkspaceBytes = std::size_t{32} << 20;

  DeviceArray<std::byte> workspace_{kWorkspaceBytes};
  Owned<cudaStream_t, cudaStreamDestroy> stream_;
  Owned<cublasHandle_t, cublasDestroy> cublas_;
};

}  // namespace smollm2
