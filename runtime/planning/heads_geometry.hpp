// The kernel and the grid of a launch of qkv.
#pragma once

#include <fusejit/ops/qkv/arguments.cuh>

#include "runtime/planning/geometry.hpp"

namespace fusejit::detail {

// The kernel numbers its shares in 31 bits, and steps a little past the last.
inline constexpr std::int64_t kMaxHeadsInLaunch = (std::int64_t{1} << 31) - (1 << 20);

// `args` already has the heads of each kind, and gets their shares.
Geometry heads_geometry(const Plan& plan, std::int64_t tokens, bool aligned, const Capacity& capacity,
                        kernels::HeadArguments& args);

}  // namespace fusejit::detail
