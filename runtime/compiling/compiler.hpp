#pragma once

#include <optional>
#include <string>

#include "runtime/compiling/program.hpp"

namespace fusejit::detail {

// `target`, or the nearest lower one whose code it runs if NVRTC is too old to know it. Throws CompileError.
Target target_to_compile(Target target);

// Throws CompileError. Any number of threads may compile at once.
Binary compile(Program program);

// Whether the binary also suits the targets that have the program's among their lower_targets().
bool runs_on_later_targets(const Program& program, const Binary& binary);

// Nothing if NVRTC cannot be loaded.
std::optional<std::string> compiler_version();

}  // namespace fusejit::detail
