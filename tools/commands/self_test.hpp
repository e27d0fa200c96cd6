#pragma once

#include <ostream>

#include "runtime/api/state.hpp"

namespace fusejit::tools {

// Puts the sample of ops, or those that `patterns` pick, through the trials on the current GPU, and prints a summary.
// Returns whether all passed.
bool run_self_test(detail::Origin origin, const std::vector<std::string>& patterns, std::ostream& out);

}  // namespace fusejit::tools
