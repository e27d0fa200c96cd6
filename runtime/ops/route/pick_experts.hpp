// The one schedule of route. pick_experts.cuh explains it.
#pragma once

#include <fusejit/ops/route/arguments.cuh>

#include "runtime/dispatch/bind.hpp"
#include "runtime/planning/plan.hpp"

namespace fusejit::detail::route {

// Whether the choice needs the scores themselves. Otherwise the logits have their order, and decide without rounding.
inline bool ranks_scores(const OpSpec& spec) { return spec.has(Role::choice_bias) || spec.scores_per_group > 1; }

// The rows of a block. Throws a ConfigError if the choice does not suit route.
int warps_of(const OpSpec& spec, const Choice& choice);

OpPlan plan_experts(const OpSpec& spec, Target target, const Choice& choice);

}  // namespace fusejit::detail::route
