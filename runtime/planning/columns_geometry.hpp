// The tiles and the grid of the columns schedule.
#pragma once

#include "runtime/planning/geometry.hpp"

namespace fusejit::detail {

// The most that a lone block of a pinned size needs, if it holds no packs. 0 for any other op, whose blocks fit on
// every GPU.
int shared_bytes_to_reduce(const Plan& plan);

// How many adjacent lines of a strided axis a tile takes as one, so that they are whole packs: 8 lines of 3 values
// are 3 packs of 8. It is 1 if the lines need no folding or allow none. The plan has `may_fold`.
int lines_to_fold(const Plan& plan, const Sizes& sizes, const Capacity& capacity);

// `folded` comes from lines_to_fold().
Geometry columns_geometry(const Plan& plan, const KernelPlan& kernel, const Sizes& sizes, int folded,
                          const Capacity& capacity, kernels::Arguments& args);

}  // namespace fusejit::detail
