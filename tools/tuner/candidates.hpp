#pragma once

#include <vector>

#include "runtime/spec/tuning.hpp"

namespace fusejit::tools {

// The choices worth timing for an op, each with a plan of its own. The first is the planner's.
std::vector<detail::Choice> candidates_for(const detail::OpSpec& spec, detail::Target target);

}  // namespace fusejit::tools
