// How many elements a thread of an op's kernels moves at once.
#pragma once

#include "runtime/planning/h100_fit.hpp"
#include "runtime/planning/plan.hpp"

namespace fusejit::detail {

// Sets the plan's pack, and what follows from it. `line` is the length of the runs of adjacent elements, or 0 if it
// comes at launch. A pack that divides it is taken if it has at least `narrowest_bytes`.
void set_pack(const OpSpec& spec, Plan& plan, std::int64_t line, int narrowest_bytes = h100::kNarrowestAccessBytes);

}  // namespace fusejit::detail
