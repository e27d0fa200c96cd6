#pragma once

#include <string>
#include <vector>

#include "runtime/driver/context.hpp"
#include "runtime/spec/target.hpp"

namespace fusejit::detail {

struct Device {
  std::string name;
  Target target;
  int sms = 0;
  int shared_per_sm = 0;
  int shared_per_block = 0;
};

std::vector<Device> all_devices();

// With the SMs that the context may use. Throws a DriverError if the GPU is too old.
Device device_of(CUcontext context);

}  // namespace fusejit::detail
