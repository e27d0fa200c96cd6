#include "runtime/driver/function.hpp"

#include <map>
#include <mutex>

#include "cache/digest.hpp"

namespace fusejit::detail {
namespace {

void check_load(CUresult result) {
  switch (result) {
    case CUDA_ERROR_INVALID_IMAGE:
    case CUDA_ERROR_NO_BINARY_FOR_GPU:
    case CUDA_ERROR_INVALID_SOURCE:
    case CUDA_ERROR_INVALID_PTX:
    case CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
    case CUDA_ERROR_SHARED_OBJECT_INIT_FAILED:
    case CUDA_ERROR_NOT_FOUND:
      throw RejectedCubin(driver().describe(result));
    default:
      check(result, "load a kernel");
  }
}

struct Libraries {
  std::mutex mutex;
  std::map<std::string, CUlibrary> by_digest;
};

}  // namespace

CUfunction load_function(const std::string& cubin, const std::string& symbol, CUcontext context, const Device& device) {
  // Never destroyed: other threads may still use it while the process exits.
  static auto& libraries = *new Libraries;
  const std::string digest = cache::digest(cubin);
  // Held throughout, since only one thread at a time may use a green context.
  const std::scoped_lock lock(libraries.mutex);
  const ContextScope scope(context);
  if (!libraries.by_digest.contains(digest)) {
    CUlibrary library = nullptr;
    check_load(driver().LibraryLoadData(&library, cubin.data(), nullptr, nullptr, 0, nullptr, nullptr, 0));
    libraries.by_digest[digest] = library;
  }
  CUkernel kernel = nullptr;
  CUfunction function = nullptr;
  check_load(driver().LibraryGetKernel(&kernel, libraries.by_digest[digest], symbol.c_str()));
  check_load(driver().KernelGetFunction(&function, kernel));
  int static_bytes = 0;
  check(driver().FuncGetAttribute(&static_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function), "query a kernel");
  check(driver().FuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                  device.shared_per_block - static_bytes),
        "give a kernel its shared memory");
  return function;
}

int blocks_per_sm(CUfunction function, int threads) {
  int blocks = 0;
  check(driver().OccupancyMaxActiveBlocksPerMultiprocessor(&blocks, function, threads, 0), "query a kernel");
  return blocks;
}

void allow_large_clusters(CUfunction function) {
  driver().FuncSetAttribute(function, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1);
}

int clusters_that_fit(CUfunction function, int size, int shared_per_block) {
  const KernelLaunch shape{{static_cast<unsigned>(size)}, {32}, static_cast<unsigned>(shared_per_block)};
  LaunchAttributes attributes{};
  const CUlaunchConfig config = config_of({shape, size}, nullptr, attributes);
  int count = 0;
  return driver().OccupancyMaxActiveClusters(&count, function, &config) == CUDA_SUCCESS ? count : 0;
}

CUlaunchConfig config_of(const Launch& launch, CUstream stream, LaunchAttributes& attributes) {
  unsigned count = 0;
  if (launch.cooperative) {
    attributes[count].id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
    attributes[count++].value.cooperative = 1;
  }
  if (launch.dependent) {
    attributes[count].id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    attributes[count++].value.programmaticStreamSerializationAllowed = 1;
  }
  if (launch.cluster > 1) {
    attributes[count].id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
    attributes[count++].value.clusterDim = {static_cast<unsigned>(launch.cluster), 1, 1};
  }

  const auto& [grid, block, shared_bytes] = launch.shape;
  return {grid.x, grid.y, grid.z, block.x, block.y, block.z, shared_bytes, stream, attributes.data(), count};
}

bool launch_function(CUfunction function, CUcontext context, const Launch& launch, CUstream stream, void** arguments) {
  LaunchAttributes attributes{};
  const CUlaunchConfig config = config_of(launch, stream, attributes);
  const ContextScope scope(stream, context);
  const CUresult result = driver().LaunchKernelEx(&config, function, arguments, nullptr);
  if (result == CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE || result == CUDA_ERROR_INVALID_CLUSTER_SIZE) {
    if (launch.cooperative || launch.cluster > 1) return false;
  } else if (result == CUDA_ERROR_INVALID_HANDLE) {
    throw ForeignStream(
        "the stream belongs to another context than the op; make an op for that one with prepared_for()");
  }
  check(result, "launch the kernel");
  return true;
}

}  // namespace fusejit::detail
