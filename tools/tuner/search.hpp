#pragma once

#include <vector>

#include "runtime/api/state.hpp"
#include "tools/reference/host_tensor.hpp"

namespace fusejit::tools {

// An op, and the inputs to time it on.
struct Workload {
  OpSpec spec;
  HostTensors inputs;
};

// The choices worth timing for an op, each with a plan of its own. The first is the planner's.
std::vector<detail::Choice> candidates_for(const detail::OpSpec& spec, detail::Target target);

struct Finding {
  detail::Choice choice;  // the planner's, unless another is clearly faster and right
  double speedup = 1;     // the geometric mean over the workloads
  std::size_t candidates = 0;
  std::size_t discarded = 0;  // for being wrong, or for failing to compile or launch
};

// The workloads share one tuning key, and so get one choice. `origin` says where candidates are cached. It
// works in the current context.
Finding search(const std::vector<Workload>& workloads, const detail::Origin& origin);

}  // namespace fusejit::tools
