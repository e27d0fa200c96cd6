// From a plan, or a user's template, to what NVRTC compiles.
#pragma once

#include <vector>

#include "runtime/compiling/program.hpp"
#include "runtime/planning/plan.hpp"
#include "runtime/spec/config.hpp"

namespace fusejit::detail {

Program render(const OpSpec& spec, const Plan& plan, const KernelPlan& kernel);

// Reads the template's files. Throws ConfigError.
Program render(const KernelRequest& request, Target target);

// Every kernel of the entry; an op's come in the order of its plan.
std::vector<Program> render_all(const Entry& entry, Target target, const Tuning& tuning = {});

}  // namespace fusejit::detail
