// The kernels of qkv.
#pragma once

#include "runtime/planning/plan.hpp"
#include "runtime/spec/shapes.hpp"

namespace fusejit::detail {

void plan_heads(const OpSpec& spec, Plan& plan, const Sizes& sizes);

}  // namespace fusejit::detail
