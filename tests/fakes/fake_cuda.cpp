#include "tests/fakes/fake_cuda.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <string_view>
#include <utility>
#include <vector>

// NOLINTBEGIN(readability-identifier-naming,performance-no-int-to-ptr): the driver's own names and addresses
struct CUctx_st {
  CUdevice device;
  fake_cuda::Partition partition{};
  CUcontext primary = nullptr;  // of a green context
};
struct CUlib_st {
  std::string source_digest;
  int sm;
};
struct CUfunc_st {
  CUlib_st* library;
  CUcontext context;
  std::atomic<int> shared_limit = 48 << 10;
};
struct CUgraph_st {
  std::vector<std::function<void()>> work;
  double microseconds = 0;
};
struct CUgraphExec_st : CUgraph_st {
  bool replayed = false;
};
struct CUstream_st {
  CUcontext context;
  CUgraph capture = nullptr;
};
struct CUevent_st {
  double microseconds = 0;
};

namespace {

constexpr fake_cuda::Partition kWholeGpu;
constexpr std::size_t kTimedLaunches = 4;
constexpr int kResidentBlocks = 2;
constexpr std::array kTargets{90, 75, 86, 100, 103, 87, 101};
int shared_per_sm(CUdevice device) {
  return (device == fake_cuda::kSm100 ? 228 : (kTargets.at(device) == 75 ? 64 : 100)) << 10;
}
int shared_per_block(CUdevice device) { return shared_per_sm(device) - (kTargets.at(device) == 75 ? 0 : 1 << 10); }

struct State {
  std::mutex mutex;
  std::array<CUctx_st, kTargets.size()> primary{{{0}, {1}, {2}, {3}, {4}, {5}, {6}}};
  std::deque<CUctx_st> made;
  std::deque<CUlib_st> libraries;
  std::map<std::pair<CUlib_st*, CUcontext>, CUfunc_st> functions;
  fake_cuda::Executor executor;
  fake_cuda::LaunchCost launch_cost;
};

State& state() {
  static auto& instance = *new State;
  return instance;
}

thread_local std::array<CUcontext, 16> context_stack{};
thread_local std::size_t context_depth = 0;
thread_local int launches = 0;
thread_local int refusals = 0;
thread_local double clock_microseconds = 0;
thread_local fake_cuda::Launch latest;

CUcontext current() { return context_stack.at(context_depth); }
CUcontext owner_of_code(CUcontext context) { return context->primary != nullptr ? context->primary : context; }
const fake_cuda::Partition& reported(CUcontext context) {
  return context->partition.hides_limits ? kWholeGpu : context->partition;
}
void* host(CUdeviceptr address) { return reinterpret_cast<void*>(address); }

template <class T, class Value>
CUresult give(T* into, Value value) {
  *into = value;
  return CUDA_SUCCESS;
}

template <class T>
CUresult destroy(T* object) {
  delete object;
  return CUDA_SUCCESS;
}

CUresult enqueue(CUstream stream, std::function<void()> work, double microseconds = 1) {
  if (stream != nullptr && stream->capture != nullptr) {
    stream->capture->work.push_back(std::move(work));
    stream->capture->microseconds += microseconds;
  } else {
    work();
    clock_microseconds += microseconds;
  }
  return CUDA_SUCCESS;
}

CUresult device_attribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      return give(value, kTargets.at(device) / 10);
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
      return give(value, kTargets.at(device) % 10);
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
      return give(value, kWholeGpu.sms);
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR:
      return give(value, shared_per_sm(device));
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
      return give(value, shared_per_block(device));
    default:
      return CUDA_ERROR_INVALID_VALUE;
  }
}

// The fake NVRTC's code reads "fake <major version> <sm, with any suffix> #<digest of the source>".
CUresult load_library(CUlibrary* library, const void* code) {
  const auto* text = static_cast<const char*>(code);
  int major = 0;
  int sm = 0;
  std::array<char, 33> digest{};
  const bool is_elf = std::strncmp(text, "\177ELF", 4) == 0;
  // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion)
  if (!is_elf && (std::sscanf(text, "fake %d %d%*[ af]#%32s", &major, &sm, digest.data()) != 3 || major == 99)) {
    return CUDA_ERROR_INVALID_IMAGE;
  }
  const std::scoped_lock lock(state().mutex);
  return give(library, &state().libraries.emplace_back(CUlib_st{digest.data(), sm}));
}

CUresult get_function(CUfunction* function, CUkernel kernel) {
  auto* library = reinterpret_cast<CUlib_st*>(kernel);
  if (current() == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  const int sm = kTargets.at(current()->device);
  if (library->sm > sm || (library->sm != 0 && library->sm / 10 != sm / 10)) return CUDA_ERROR_NO_BINARY_FOR_GPU;
  const std::scoped_lock lock(state().mutex);
  const auto [found, is_new] = state().functions.try_emplace({library, owner_of_code(current())});
  if (is_new) {
    found->second.library = library;
    found->second.context = owner_of_code(current());
  }
  return give(function, &found->second);
}

CUresult launch_kernel(const CUlaunchConfig* config, CUfunction function, void** parameters, void** /*extra*/) {
  if (current() == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  CUcontext context = config->hStream != nullptr ? config->hStream->context : current();
  if (function->context != owner_of_code(context)) return CUDA_ERROR_INVALID_HANDLE;
  latest.source_digest = function->library->source_digest;
  latest.blocks = config->gridDimX;
  latest.threads = config->blockDimX;
  latest.shared_bytes = config->sharedMemBytes;
  latest.cluster = 1;
  latest.cooperative = latest.dependent = false;
  latest.stream = config->hStream;
  latest.context = context;
  latest.sm = kTargets.at(context->device);
  for (unsigned i = 0; i < config->numAttrs; ++i) {
    const CUlaunchAttribute& attribute = config->attrs[i];
    if (attribute.id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) latest.cluster = attribute.value.clusterDim.x;
    latest.cooperative |= attribute.id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
    latest.dependent |= attribute.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
  }
  const CUdevice device = function->context->device;
  if (latest.blocks == 0 || latest.threads > 1024 ||
      std::cmp_greater(latest.shared_bytes, function->shared_limit.load()) ||
      (kTargets.at(device) < 90 && (latest.cluster > 1 || latest.dependent))) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  const unsigned per_sm = (latest.blocks + context->partition.sms - 1) / context->partition.sms;
  if (latest.cluster > context->partition.largest_cluster ||
      (latest.cooperative &&
       (per_sm > kResidentBlocks || std::cmp_greater(per_sm * latest.shared_bytes, shared_per_sm(device))))) {
    ++refusals;
    return latest.cooperative ? CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE : CUDA_ERROR_INVALID_CLUSTER_SIZE;
  }
  ++launches;
  return enqueue(
      config->hStream, state().executor ? state().executor(latest, parameters) : [] {},
      state().launch_cost ? state().launch_cost(latest) : 1);
}

template <class Function>
void* entry(Function function) {
  return reinterpret_cast<void*>(+function);
}

std::map<std::string_view, void*> library_functions() {
  return {
      {"cuInit", entry([](unsigned) {
         return std::getenv("FAKE_CUDA_NO_GPU") != nullptr ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS;
       })},
      {"cuDriverGetVersion", entry([](int* version) {
         const char* wanted = std::getenv("FAKE_CUDA_VERSION");
         return give(version, wanted != nullptr ? std::stoi(wanted) : 12040);
       })},
      {"cuGetErrorName", entry([](CUresult, const char** text) { return give(text, "CUDA_ERROR_FAKE"); })},
      {"cuGetErrorString", entry([](CUresult, const char** text) { return give(text, "refused"); })},
      {"cuDeviceGet", entry([](CUdevice* device, int ordinal) { return give(device, ordinal); })},
      {"cuDeviceGetCount", entry([](int* count) { return give(count, 2); })},
      {"cuDeviceGetName", entry([](char* name, int size, CUdevice device) {
         return std::snprintf(name, size, "Fake GPU %d", device) > 0 ? CUDA_SUCCESS : CUDA_ERROR_UNKNOWN;
       })},
      {"cuDeviceGetAttribute", entry(device_attribute)},
      {"cuDevicePrimaryCtxRetain",
       entry([](CUcontext* context, CUdevice device) { return give(context, &state().primary.at(device)); })},
      {"cuCtxGetCurrent", entry([](CUcontext* context) { return give(context, current()); })},
      {"cuCtxGetDevice", entry([](CUdevice* device) { return give(device, current()->device); })},
      {"cuCtxGetId", entry([](CUcontext context, unsigned long long* id) {
         return give(id, reinterpret_cast<std::uintptr_t>(context));
       })},
      {"cuCtxGetDevResource", entry([](CUcontext context, unsigned* resource, int) {
         constexpr int kWordOfSmCount = 24;
         return give(resource + kWordOfSmCount, reported(context).sms);
       })},
      {"cuStreamGetCtx", entry([](CUstream stream, CUcontext* context) {
         return stream->context->partition.hides_streams ? CUDA_ERROR_NOT_SUPPORTED : give(context, stream->context);
       })},
      {"cuCtxPushCurrent", entry([](CUcontext context) { return give(&context_stack.at(++context_depth), context); })},
      {"cuCtxPopCurrent", entry([](CUcontext* context) { return give(context, context_stack.at(context_depth--)); })},
      {"cuLibraryLoadData", entry([](CUlibrary* library, const void* code, CUjit_option*, void**, unsigned,
                                     CUlibraryOption*, void**, unsigned) { return load_library(library, code); })},
      {"cuLibraryGetKernel", entry([](CUkernel* kernel, CUlibrary library, const char*) {
         return give(kernel, reinterpret_cast<CUkernel>(library));
       })},
      {"cuKernelGetFunction", entry(get_function)},
      {"cuFuncGetAttribute", entry([](int* value, CUfunction_attribute, CUfunction) { return give(value, 0); })},
      {"cuFuncSetAttribute", entry([](CUfunction function, CUfunction_attribute attribute, int value) {
         return attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES ? give(&function->shared_limit, value)
                                                                             : CUDA_SUCCESS;
       })},

      {"cuOccupancyMaxActiveBlocksPerMultiprocessor",
       entry([](int* blocks, CUfunction, int, std::size_t) { return give(blocks, kResidentBlocks); })},
      {"cuOccupancyMaxActiveClusters", entry([](int* clusters, CUfunction, const CUlaunchConfig* config) {
         const fake_cuda::Partition& part = reported(current());
         return give(clusters, config->gridDimX > part.largest_cluster ? 0 : std::max(part.sms / config->gridDimX, 1U));
       })},
      {"cuLaunchKernelEx", entry(launch_kernel)},
  };
}

CUresult allocate(CUdeviceptr* address, std::size_t bytes) {
  void* memory = nullptr;
  return posix_memalign(&memory, 256, bytes) == 0 ? give(address, reinterpret_cast<CUdeviceptr>(memory))
                                                  : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult release(CUdeviceptr address) {
  std::free(host(address));
  return CUDA_SUCCESS;
}

CUresult copy(void* to, const void* from, std::size_t bytes, CUstream stream = nullptr) {
  return enqueue(stream, [=] { std::memcpy(to, from, bytes); });
}

CUresult end_capture(CUstream stream, CUgraph* graph) {
  *graph = stream->capture;
  return give(&stream->capture, nullptr);
}

// A graph of many launches is for timing. Only its first few run, and once, since the emulator is slow.
CUresult replay(CUgraphExec graph, CUstream /*stream*/) {
  clock_microseconds += graph->microseconds;
  if (graph->replayed && graph->work.size() >= kTimedLaunches) return CUDA_SUCCESS;
  graph->replayed = true;
  for (std::size_t i = 0; i < std::min(graph->work.size(), kTimedLaunches); ++i) graph->work[i]();
  return CUDA_SUCCESS;
}

std::map<std::string_view, void*> tool_functions() {
  return {
      {"cuCtxCreate", entry([](CUcontext* context, unsigned, CUdevice device) {
         return give(context, context_stack.at(++context_depth) = &state().made.emplace_back(CUctx_st{device}));
       })},
      {"cuCtxSynchronize", entry([] { return CUDA_SUCCESS; })},
      {"cuMemAlloc", entry(allocate)},
      {"cuMemFree", entry(release)},
      {"cuMemAllocAsync",
       entry([](CUdeviceptr* address, std::size_t bytes, CUstream) { return allocate(address, bytes); })},
      {"cuMemFreeAsync", entry([](CUdeviceptr address, CUstream) { return release(address); })},
      {"cuMemcpyHtoD",
       entry([](CUdeviceptr to, const void* from, std::size_t bytes) { return copy(host(to), from, bytes); })},
      {"cuMemcpyDtoH",
       entry([](void* to, CUdeviceptr from, std::size_t bytes) { return copy(to, host(from), bytes); })},
      {"cuMemcpyDtoDAsync", entry([](CUdeviceptr to, CUdeviceptr from, std::size_t bytes, CUstream stream) {
         return copy(host(to), host(from), bytes, stream);
       })},
      {"cuMemsetD8", entry([](CUdeviceptr to, unsigned char value, std::size_t bytes) {
         return enqueue(nullptr, [=] { std::memset(host(to), value, bytes); });
       })},
      {"cuStreamCreate", entry([](CUstream* stream, unsigned) { return give(stream, new CUstream_st{current()}); })},
      {"cuStreamDestroy", entry(destroy<CUstream_st>)},
      {"cuStreamBeginCapture",
       entry([](CUstream stream, CUstreamCaptureMode) { return give(&stream->capture, new CUgraph_st); })},
      {"cuStreamEndCapture", entry(end_capture)},
      {"cuGraphInstantiateWithFlags", entry([](CUgraphExec* executable, CUgraph graph, unsigned long long) {
         return give(executable, new CUgraphExec_st{*graph});
       })},
      {"cuGraphLaunch", entry(replay)},
      {"cuGraphDestroy", entry(destroy<CUgraph_st>)},
      {"cuGraphExecDestroy", entry(destroy<CUgraphExec_st>)},
      {"cuEventCreate", entry([](CUevent* event, unsigned) { return give(event, new CUevent_st); })},
      {"cuEventRecord", entry([](CUevent event, CUstream) { return give(&event->microseconds, clock_microseconds); })},
      {"cuEventElapsedTime", entry([](float* elapsed, CUevent start, CUevent end) {
         return give(elapsed, static_cast<float>((end->microseconds - start->microseconds) / 1e3));
       })},
      {"cuEventDestroy", entry(destroy<CUevent_st>)},
  };
}

}  // namespace

// Like the real one, it reports success for a function that it does not have.
CUresult cuGetProcAddress(const char* symbol, void** pfn, int /*version*/, cuuint64_t /*flags*/,
                          CUdriverProcAddressQueryResult* /*status*/) {
  auto functions = library_functions();
  functions.merge(tool_functions());
  return give(pfn, functions[symbol]);
}
// NOLINTEND(readability-identifier-naming,performance-no-int-to-ptr)

namespace fake_cuda {

void set_executor(Executor executor) { state().executor = std::move(executor); }
void set_launch_cost(LaunchCost cost) { state().launch_cost = std::move(cost); }
CUcontext make_green_context(const Partition& partition) {
  return &state().made.emplace_back(CUctx_st{0, partition, state().primary.data()});
}
int refusal_count() { return refusals; }
int launch_count() { return launches; }
const Launch& last_launch() { return latest; }

}  // namespace fake_cuda
