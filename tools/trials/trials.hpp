// What every op must stand up to, on seeded random data with poisoned outputs:
//   - it agrees with the float64 reference, with some indices out of range, and neither uses nor writes a dead row;
//   - shifted pointers and strided rows give the same bits, and no byte between the elements is written;
//   - working in place gives the same bits;
//   - a row that is run alone gets the same bits, where that is promised.
#pragma once

#include "tools/ops/family.hpp"

namespace fusejit::tools {

struct TrialResults {
  std::vector<std::string> failures{};
  Paths paths{};  // that the launches take in the op's own context
  std::size_t launches = 0;
};

// On each of trial_shapes(), in the current context.
TrialResults run_trials(const Op& op, bool past_shared_memory);

// Empty if the outputs are within the promised accuracy.
std::string inaccuracy(const OpSpec& spec, const HostTensors& inputs, const HostTensors& outputs);

// The ops of sample.json, which is built into the command.
const std::vector<detail::OpSpec>& sample_specs();

}  // namespace fusejit::tools
