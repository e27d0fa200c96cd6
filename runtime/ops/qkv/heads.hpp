// The one schedule of qkv. heads.cuh explains couples and shares.
#pragma once

#include <fusejit/ops/qkv/arguments.cuh>

#include "runtime/dispatch/bind.hpp"
#include "runtime/planning/plan.hpp"

namespace fusejit::detail::qkv {

// The inputs that say where in the caches a token goes. An op with a cache has one of them.
inline constexpr RoleSet kDestinations{Role::slots, Role::places};

struct HeadsKernel {
  Variant variant;
  int heads_in_share = 1;
};

struct HeadsPlan {
  int pack = 1;
  int lanes = 1;  // that take a share
  int block = 0;
  std::vector<HeadsKernel> kernels{};
};

int pack_of(const OpSpec& spec, const Choice& choice);
OpPlan plan_heads(const OpSpec& spec, Target target, const Choice& choice);

// `args` already has the heads of each kind, and gets their shares.
Geometry heads_grid(const HeadsPlan& plan, std::int64_t tokens, bool aligned, const Capacity& capacity,
                    kernels::HeadArguments& args);

std::unique_ptr<const BoundOp> bind_heads(const OpSpec& spec, Target target, const Choice& choice,
                                          const HeadsPlan& plan, const Capacity& capacity);

}  // namespace fusejit::detail::qkv
