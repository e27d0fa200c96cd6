// What an op's tensors cost for each element, as the planner counts it.
#pragma once

#include "runtime/planning/plan.hpp"

namespace fusejit::detail {

// Of one element of each of these tensors that the op has.
int bytes_of(const OpSpec& spec, RoleSet roles);

// That are read and written for each element of y.
int moved_bytes(const OpSpec& spec);

// Estimates of the registers that one pack takes in a thread.
struct Footprint {
  int lazy;   // while loads are in flight at any alignment, or while results wait for a reduction
  int eager;  // with the parameters in flight as well
};

Footprint footprint(const OpSpec& spec, const Plan& plan);

}  // namespace fusejit::detail
