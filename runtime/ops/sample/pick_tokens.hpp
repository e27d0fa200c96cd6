// The one schedule of sample. pick_tokens.cuh explains it.
#pragma once

#include <fusejit/ops/sample/arguments.cuh>

#include "runtime/dispatch/bind.hpp"
#include "runtime/planning/plan.hpp"

namespace fusejit::detail::sample {

inline constexpr RoleSet kRowSettings{Role::row_temperature, Role::row_top_k, Role::row_top_p, Role::row_min_p};

// The most threads in a block. Throws a ConfigError if the choice does not suit sample.
int threads_of(const OpSpec& spec, const Choice& choice);

OpPlan plan_tokens(const OpSpec& spec, Target target, const Choice& choice);

// `args` has the width, and gets the teams.
Geometry tokens_grid(const OpSpec& spec, const Choice& choice, std::int64_t rows, const Capacity& capacity,
                     kernels::SampleArguments& args);

std::unique_ptr<const BoundOp> bind_tokens(const OpSpec& spec, Target target, const Choice& choice,
                                           const Capacity& capacity);

}  // namespace fusejit::detail::sample
