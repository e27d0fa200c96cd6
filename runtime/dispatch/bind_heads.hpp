// As bind.hpp, for the op qkv.
#pragma once

#include "runtime/dispatch/bind.hpp"
#include "runtime/planning/heads_geometry.hpp"

namespace fusejit::detail {

// Throws ArgumentError.
HeadBinding bind_heads(const BoundOp& op, const LaunchArgs& args);

}  // namespace fusejit::detail
