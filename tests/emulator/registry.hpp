#pragma once

#include <fusejit/common/arguments.cuh>

namespace emulator {

// Makes the fake driver run `kernel` for the source with this digest. Other sources' kernels do nothing.
struct Registration {
  Registration(const char* source_digest, void (*kernel)(fusejit::kernels::Arguments)) noexcept;
};

}  // namespace emulator
