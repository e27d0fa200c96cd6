// How much of a GPU an op's launches can use. A green context has only some of the SMs, and smaller clusters, but
// it shares its kernels with the primary context. So one op may meet several capacities.
#pragma once

#include <atomic>
#include <vector>

#include "runtime/driver/device.hpp"
#include "runtime/planning/plan.hpp"

namespace fusejit::detail {

// In the order of the plan's kernels.
using Functions = std::vector<CUfunction>;

class Capacities {
 public:
  // Measures the current context, which `device` describes. Throws a ConfigError if a pinned block cannot fit there.
  Capacities(const OpPlan& plan, const Functions& functions, const Device& device, const Choice& choice, Target target);

  [[nodiscard]] const Capacity& own() const { return own_; }

  // Whether a launch may have blocks that wait for each other. Otherwise it fits in any context.
  [[nodiscard]] bool matter() const { return largest_cluster_ != 0; }

  // Of another context, which is measured at the op's first launch there. `context` is null if the driver would not
  // name it, and the result is then a capacity that every context has.
  [[nodiscard]] Capacity of(CUcontext context) const;

 private:
  // Slots are written once, so any thread may find or keep one without a lock, a wait or an allocation.
  struct Known {
    std::array<Capacity, 16> capacities{};
    std::array<std::atomic<ContextId>, 16> tags{};  // 1 + the context's id, and 0 until the slot is whole
    std::atomic<std::size_t> claimed = 0;
  };

  Capacity own_;
  CUfunction probe_;  // any of the op's kernels
  int largest_cluster_ = 0;
  std::unique_ptr<Known> known_;
};

}  // namespace fusejit::detail
