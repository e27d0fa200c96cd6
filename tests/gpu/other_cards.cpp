// The linker sends the library's calls of dlsym() here, which is how it finds the driver's functions and NVRTC's.
#include "tests/gpu/other_cards.hpp"

#include <cuda.h>
#include <cudaTypedefs.h>

#include <fusejit/error.hpp>
#include <iostream>
#include <string>

#include "runtime/spec/target.hpp"
#include "runtime/support/text.hpp"

// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming): the linker's name
extern "C" void* __real_dlsym(void* handle, const char* name);

namespace fusejit::tests {
namespace {

PFN_cuGetProcAddress_v12000 real_lookup = nullptr;

template <class Function>
Function real(const char* name, int version) {
  void* function = nullptr;
  real_lookup(name, &function, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr);
  return reinterpret_cast<Function>(function);
}

CUresult device_attribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  const CUresult result = real<PFN_cuDeviceGetAttribute_v2000>("cuDeviceGetAttribute", 2000)(value, attribute, device);
  const Card& card = *pretended_card();
  if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) *value = card.sm / 10;
  if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR) *value = card.sm % 10;
  if (attribute == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) *value = card.sms;
  if (attribute == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR) *value = card.shared_per_sm;
  if (attribute == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN) *value = card.shared_per_block;
  return result;
}

CUresult resident_blocks(int* blocks, CUfunction function, int threads, std::size_t shared_bytes) {
  static const auto query =
      real<PFN_cuOccupancyMaxActiveBlocksPerMultiprocessor_v6050>("cuOccupancyMaxActiveBlocksPerMultiprocessor", 6050);
  const CUresult result = query(blocks, function, threads, shared_bytes);
  *blocks = std::min(*blocks, pretended_card()->threads_per_sm / threads);
  return result;
}

// No refusal is one that the library would answer with a smaller launch, which would hide it from the tests.
CUresult launch_kernel(const CUlaunchConfig* config, CUfunction function, void** parameters, void** extra) {
  Demand demand{config->gridDimX, static_cast<int>(config->blockDimX), static_cast<int>(config->sharedMemBytes)};
  for (unsigned i = 0; i < config->numAttrs; ++i) {
    if (config->attrs[i].id != CU_LAUNCH_ATTRIBUTE_COOPERATIVE) return CUDA_ERROR_NOT_SUPPORTED;
    demand.cooperative = true;
  }
  int blocks = 0;
  resident_blocks(&blocks, function, demand.threads, 0);
  if (const std::string_view objection = pretended_card()->objection_to(demand, blocks); !objection.empty()) {
    std::cerr << "the " << pretended_card()->name << " would refuse " << objection << '\n';
    return CUDA_ERROR_INVALID_VALUE;
  }
  static const auto launch = real<PFN_cuLaunchKernelEx_v11060>("cuLaunchKernelEx", 11060);
  return launch(config, function, parameters, extra);
}

CUresult look_up(const char* name, void** function, int version, cuuint64_t flags,
                 CUdriverProcAddressQueryResult* status) {
  const CUresult result = real_lookup(name, function, version, flags, status);
  const std::string_view wanted = name;
  if (wanted == "cuDeviceGetAttribute") *function = reinterpret_cast<void*>(device_attribute);
  if (wanted == "cuOccupancyMaxActiveBlocksPerMultiprocessor") *function = reinterpret_cast<void*>(resident_blocks);
  if (wanted == "cuLaunchKernelEx") *function = reinterpret_cast<void*>(launch_kernel);
  return result;
}

void* find_symbol(void* handle, std::string_view name) {
  if (name == "nvrtcGetCUBIN") return __real_dlsym(handle, "nvrtcGetPTX");
  if (name == "nvrtcGetCUBINSize") return __real_dlsym(handle, "nvrtcGetPTXSize");
  void* symbol = __real_dlsym(handle, std::string(name).c_str());
  if (name != "cuGetProcAddress_v2" || symbol == nullptr) return symbol;
  real_lookup = reinterpret_cast<PFN_cuGetProcAddress_v12000>(symbol);
  return reinterpret_cast<void*>(look_up);
}

}  // namespace

const Card* pretended_card() {
  static const Card* const card = []() -> const Card* {
    const auto name = detail::environment("FUSEJIT_TEST_TARGET");
    if (!name) return nullptr;
    const auto* found = std::ranges::find(kCards, detail::parse_target(*name).sm, &Card::sm);
    if (found == kCards.end() || found->sm >= 90) {
      throw ConfigError("FUSEJIT_TEST_TARGET should be sm_75, sm_80, sm_86 or sm_89");
    }
    return found;
  }();
  return card;
}

void check_gpu_can_pretend() {
  const auto own = [](CUdevice_attribute attribute) {
    int value = 0;
    real<PFN_cuDeviceGetAttribute_v2000>("cuDeviceGetAttribute", 2000)(&value, attribute, 0);
    return value;
  };
  const Card& card = *pretended_card();
  if (own(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) * 10 + own(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR) <
          card.sm ||
      own(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) < card.sms ||
      own(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR) < card.shared_per_sm) {
    throw DriverError(std::string("this GPU cannot stand in for the ") + card.name);
  }
}

}  // namespace fusejit::tests

// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming): the linker's name
extern "C" void* __wrap_dlsym(void* handle, const char* name) {
  using namespace fusejit::tests;
  return pretended_card() != nullptr ? find_symbol(handle, name) : __real_dlsym(handle, name);
}
