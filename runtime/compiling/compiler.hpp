#pragma once

#include <optional>
#include <string>

#include "runtime/compiling/program.hpp"

namespace fusejit::detail {

// Throws CompileError. Any number of threads may compile at once.
Binary compile(const Program& program);

// Nothing if NVRTC cannot be loaded.
std::optional<std::string> compiler_version();

}  // namespace fusejit::detail
