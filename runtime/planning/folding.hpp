// Whether a tile takes several adjacent lines as one, so that they are whole packs: 8 lines of 3 values are 3 packs
// of 8. ops/rows/tile.cuh has the kernels' side.
#pragma once

#include "runtime/planning/geometry.hpp"

namespace fusejit::detail {

// 1 if the lines need no folding, allow none or would not gain from it. The plan has `may_fold`. Channels last, any
// more means the plan's kernels that fold pixels.
int lines_to_fold(const Plan& plan, const Sizes& sizes, const Capacity& capacity);

}  // namespace fusejit::detail
