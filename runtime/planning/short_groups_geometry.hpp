// How many of a channels-first group norm's groups each block takes, when they are short.
#pragma once

#include "runtime/planning/geometry.hpp"

namespace fusejit::detail {

// Whether the short-groups schedule can take a launch of these sizes, and is faster than a team for each group.
bool has_short_groups(const Plan& plan, const Sizes& sizes, const Capacity& capacity);

Geometry short_groups_geometry(const Plan& plan, const KernelPlan& kernel, const Sizes& sizes, const Capacity& capacity,
                               kernels::Arguments& args);

}  // namespace fusejit::detail
