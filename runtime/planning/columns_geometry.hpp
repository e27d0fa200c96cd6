// The tiles and the grid of the columns schedule.
#pragma once

#include "runtime/planning/geometry.hpp"

namespace fusejit::detail {

// The most that a lone block of a pinned size needs, if it holds no packs. 0 for any other op, whose blocks fit on
// every GPU.
int shared_bytes_to_reduce(const Plan& plan);

// `folded` comes from lines_to_fold().
Geometry columns_geometry(const Plan& plan, const KernelPlan& kernel, const Sizes& sizes, int folded,
                          const Capacity& capacity, kernels::Arguments& args);

}  // namespace fusejit::detail
