#pragma once

#include "tools/commands/commands.hpp"

namespace fusejit::tools {

// Puts the sample of ops, or those that `--op` picks, through the trials on the current GPU, and prints a summary.
// Returns whether all passed.
bool run_self_test(const Flags& flags, std::ostream& out);

}  // namespace fusejit::tools
