#pragma once

#include <functional>

namespace emulator {

// Copies a launch's arguments, and returns the kernel as a call without any.
using Binder = std::function<std::function<void()>(const void* arguments)>;

void register_kernel(const char* source_digest, Binder binder);

// Makes the fake driver run `kernel` for the source with this digest. Other sources' kernels do nothing.
struct Registration {
  template <class Arguments>
  Registration(const char* source_digest, void (*kernel)(Arguments)) noexcept {  // NOLINT(bugprone-exception-escape)
    register_kernel(source_digest, [kernel](const void* arguments) -> std::function<void()> {
      return [kernel, copy = *static_cast<const Arguments*>(arguments)] { kernel(copy); };
    });
  }
};

}  // namespace emulator
