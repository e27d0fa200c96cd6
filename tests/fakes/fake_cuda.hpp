// Controls for the fake libcuda.so.1. Its "device memory" is the heap, and its work is done at once. It
// lists two small GPUs: an sm_90 and an sm_75.
//
// For other processes: FAKE_CUDA_NO_GPU makes cuInit fail, and FAKE_CUDA_VERSION replaces the version, 12040. The
// driver rejects code from NVRTC 99.
#pragma once

#include <cuda.h>

#include <functional>
#include <string>

namespace fake_cuda {

// The ordinals of further GPUs, which it does not list.
inline constexpr int kSm86 = 2;
inline constexpr int kSm100 = 3;  // the only one with as much shared memory as the real GPU
inline constexpr int kSm103 = 4;
inline constexpr int kSm87 = 5;
inline constexpr int kSm101 = 6;

struct Partition {
  unsigned sms = 4;
  unsigned largest_cluster = 8;
  bool hides_limits = false;   // queries give the whole GPU's, and only a launch meets these
  bool hides_streams = false;  // the context of its streams cannot be asked for
};

// A part of the first GPU, which shares the primary context's kernels.
CUcontext make_green_context(const Partition& partition);

struct Launch {
  std::string source_digest;  // empty for code from the real NVRTC
  unsigned blocks = 0;
  unsigned threads = 0;
  unsigned shared_bytes = 0;
  unsigned cluster = 1;
  bool cooperative = false;
  bool dependent = false;
  CUstream stream = nullptr;
  CUcontext context = nullptr;  // the stream's
  int sm = 0;
};

// Copies a launch's parameters into a function that does its work. Without one, kernels do nothing.
using Executor = std::function<std::function<void()>(const Launch&, void** parameters)>;
void set_executor(Executor executor);

// The microseconds by which a launch advances the clock that events read. Without one, it is 1.
using LaunchCost = std::function<double(const Launch&)>;
void set_launch_cost(LaunchCost cost);

// Of this thread.
int launch_count();
int refusal_count();  // of launches that were too large for their context
const Launch& last_launch();

}  // namespace fake_cuda
