#include "runtime/driver/device.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <fusejit/runtime.hpp>

namespace fusejit::detail {
namespace {

CUdevice device_at(int ordinal) {
  CUdevice device = 0;
  check(driver().DeviceGet(&device, ordinal), "find a GPU");
  return device;
}

Device describe_device(CUdevice device) {
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    check(driver().DeviceGetAttribute(&value, which, device), "query the GPU");
    return value;
  };
  std::array<char, 256> name{};
  check(driver().DeviceGetName(name.data(), name.size(), device), "query the GPU");
  return {.name = name.data(),
          .target = {attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) * 10 +
                     attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)},
          .sms = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
          .shared_per_sm = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
          .shared_per_block = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)};
}

}  // namespace

std::vector<Device> all_devices() {
  int count = 0;
  check(driver().DeviceGetCount(&count), "count the GPUs");
  std::vector<Device> devices(count);
  for (int ordinal = 0; ordinal < count; ++ordinal) devices[ordinal] = describe_device(device_at(ordinal));
  return devices;
}

Device device_of(CUcontext context) {
  Device device = describe_device(gpu_of(context));
  // MIG and MPS show their limits in the GPU's own count, which a green context leaves as it is.
  device.sms = std::min(device.sms, sms_of(context).value_or(device.sms));
  if (device.target < kOldestTarget) {
    throw DriverError(fmt::format("the {} is {}; fusejit needs {} or later", device.name, device.target.name(),
                                  kOldestTarget.name()));
  }
  return device;
}

}  // namespace fusejit::detail

fusejit::Context fusejit::primary_context(int ordinal) {
  Context context = nullptr;
  detail::check(detail::driver().DevicePrimaryCtxRetain(&context, detail::device_at(ordinal)), "open the GPU");
  return context;
}
