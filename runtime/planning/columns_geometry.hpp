// The tiles and the grid of the columns schedule.
#pragma once

#include "runtime/planning/geometry.hpp"

namespace fusejit::detail {

// How many lines of a strided axis a tile takes as one, so that they are whole packs. 1 for any other op.
int lines_to_fold(const Plan& plan, const Sizes& sizes, const Capacity& capacity);

Geometry columns_geometry(const Plan& plan, const Variant& variant, const Sizes& sizes, const Capacity& capacity,
                          kernels::Arguments& args);

}  // namespace fusejit::detail
