#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "runtime/compiling/program.hpp"
#include "runtime/driver/device.hpp"
#include "runtime/spec/settings.hpp"
#include "runtime/support/monitor.hpp"

namespace fusejit::detail {

struct LoadedKernel {
  CUfunction function = nullptr;
  std::vector<std::size_t> parameter_bytes;
};

// Takes programs from memory, the disk or the compiler into a context. Threads that want the same
// program wait for one of them; others go on. A failure is not remembered.
class Loader {
 public:
  LoadedKernel load(const Program& program, const Key& key, CUcontext context, const Device& device,
                    const Settings& settings, Monitor& monitor);

 private:
  struct Slot {
    std::mutex mutex;
    std::optional<Binary> binary;
  };

  Slot& slot_for(const std::string& key);

  std::mutex mutex_;
  std::map<std::string, Slot> slots_;
};

}  // namespace fusejit::detail
