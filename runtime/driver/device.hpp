// GPUs and their contexts.
#pragma once

#include <string>
#include <vector>

#include "runtime/driver/driver.hpp"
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

// Throws a DriverError if the GPU is too old.
Device device_of(CUcontext context);

// `context`, or else the current one, or else the first GPU's primary context, which is never released.
CUcontext context_or_default(CUcontext context);

// Makes a context current, and restores the caller's.
class ContextScope {
 public:
  explicit ContextScope(CUcontext context);
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope();

  // Whether the caller had another context current.
  [[nodiscard]] bool displaced_another() const { return pushed_ && previous_ != nullptr; }

 private:
  CUcontext previous_ = nullptr;
  bool pushed_ = false;
};

}  // namespace fusejit::detail
