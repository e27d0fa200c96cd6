// What every op must stand up to, on seeded random data with poisoned outputs:
//   - it agrees with the float64 reference, with some indices out of range, and neither uses nor writes a dead row;
//   - shifted pointers and strided rows give the same bits, and no byte between the elements is written;
//   - working in place gives the same bits;
//   - a row that is run alone gets the same bits, where that is promised.
#pragma once

#include <set>
#include <string>

#include "runtime/planning/geometry.hpp"
#include "tests/kernels/harness.hpp"

namespace fusejit::tests {

using Paths = std::set<std::string>;  // such as "wide_row trailing cluster", to show what was covered

struct TrialResults {
  std::vector<std::string> failures;
  Paths paths;
};

// Tries shapes from a few elements to enough to fill the GPU; with `past_shared_memory`, also one with units
// that are too large to stay on the chip.
TrialResults run_trials(const OpSpec& spec, bool past_shared_memory);

// The paths that those shapes would take on another GPU. Nothing is launched.
Paths planned_paths(const OpSpec& spec, bool past_shared_memory, detail::Target target, const detail::Capacity& gpu);

}  // namespace fusejit::tests
