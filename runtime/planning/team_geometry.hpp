// Grids for the schedules in which a team of blocks shares a unit. Each fills in the sizes in `args`.
#pragma once

#include "runtime/planning/geometry.hpp"

namespace fusejit::detail {

Geometry wide_row_geometry(const Plan& plan, const Variant& variant, const Sizes& sizes, const Capacity& capacity,
                           kernels::Arguments& args);

Geometry columns_geometry(const Plan& plan, const Variant& variant, const Sizes& sizes, const Capacity& capacity,
                          kernels::Arguments& args);

}  // namespace fusejit::detail
