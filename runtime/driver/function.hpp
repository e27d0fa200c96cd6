// Loading and launching kernels.
#pragma once

#include <array>
#include <fusejit/kernel.hpp>
#include <string>

#include "runtime/driver/device.hpp"

namespace fusejit::detail {

// The driver cannot use this cubin, although nothing is wrong with the GPU.
class RejectedCubin : public DriverError {
 public:
  using DriverError::DriverError;
};

// Loads into the context now, so that no launch has to, and allows it all the shared memory of a
// block. Code is never unloaded, because a graph may hold it; a cubin is loaded once however often it comes.
CUfunction load_function(const std::string& cubin, const std::string& symbol, CUcontext context, const Device& device);

int blocks_per_sm(CUfunction function, int threads);

// Lets the kernel use clusters of more than the portable 8 blocks, where the GPU has them.
void allow_large_clusters(CUfunction function);

// The clusters of `size` blocks that fit in the current context with an SM for each block; 0 if it has none so large.
int clusters_that_fit(CUfunction function, int size, int shared_per_block);

struct Launch {
  KernelLaunch shape;
  int cluster = 1;
  bool dependent = false;
  bool cooperative = false;
};

// The result points into `attributes`.
using LaunchAttributes = std::array<CUlaunchAttribute, 3>;
CUlaunchConfig config_of(const Launch& launch, CUstream stream, LaunchAttributes& attributes);

// The stream belongs to a context that does not share the kernel's code.
class ForeignStream : public ArgumentError {
 public:
  using ArgumentError::ArgumentError;
};

// Leaves the caller's context current. Returns false, having queued nothing, if the blocks of a cluster or of a
// cooperative launch cannot all be resident. Throws ForeignStream or DriverError.
bool launch_function(CUfunction function, CUcontext context, const Launch& launch, CUstream stream, void** arguments);

}  // namespace fusejit::detail
