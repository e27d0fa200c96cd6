// How much of a GPU an op's launches can use. A green context has only some of the SMs, and smaller clusters, but
// it shares its kernels with the primary context. So one op may meet several capacities.
#pragma once

#include <vector>

#include "runtime/dispatch/memo.hpp"
#include "runtime/driver/device.hpp"
#include "runtime/planning/hardware.hpp"
#include "runtime/planning/plan.hpp"

namespace fusejit::detail {

// In the order of the plan's kernels.
using Functions = std::vector<CUfunction>;

// Of the current context, which `device` describes. Throws a ConfigError if a pinned block cannot fit in it.
Capacity measure_capacity(const Plan& plan, const Functions& functions, const Device& device);

// The capacities of other contexts than an op's own, each measured at the op's first launch in it.
class OtherCapacities {
 public:
  // `context` is null if the driver would not name it. The result is then one that every context has.
  Capacity of(CUcontext context, const Plan& plan, const Functions& functions, const Capacity& own);

 private:
  Memo<ContextId, Capacity> known_;
};

}  // namespace fusejit::detail
