// The grid of the wide_row schedule.
#pragma once

#include "runtime/planning/geometry.hpp"

namespace fusejit::detail {

// A ragged channels-first line may have a short pack at each end: see WideRowWalk in the kernel templates.
std::int64_t packs_in_line(const Plan& plan, std::int64_t length);

Geometry wide_row_geometry(const Plan& plan, const KernelPlan& kernel, const Sizes& sizes, const Capacity& capacity,
                           kernels::Arguments& args);

}  // namespace fusejit::detail
