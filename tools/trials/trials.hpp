// What every op must stand up to, on seeded random data with poisoned outputs:
//   - it agrees with the float64 reference, with some indices out of range, and neither uses nor writes a dead row;
//   - shifted pointers and strided rows give the same bits, and no byte between the elements is written;
//   - working in place gives the same bits;
//   - a row that is run alone gets the same bits, where that is promised.
#pragma once

#include <fusejit/op.hpp>
#include <set>
#include <string>

#include "runtime/planning/geometry.hpp"
#include "tools/reference/host_tensor.hpp"

namespace fusejit::tools {

using Paths = std::set<std::string>;  // such as "wide_row trailing cluster", to show what was covered

Paths paths_of(const detail::KernelPlan& kernel, const kernels::Arguments& args);

struct TrialResults {
  std::vector<std::string> failures{};
  Paths paths{};  // that the launches take in the op's own context
  std::size_t launches = 0;
};

// On each of trial_shapes(), in the current context.
TrialResults run_trials(const Op& op, bool past_shared_memory);

// Empty if the outputs are within the promised accuracy.
std::string inaccuracy(const OpSpec& spec, const HostTensors& inputs, const HostTensors& outputs);

// Rows [first, first + count) of a packed tensor with `rows` rows, as a tensor of `shape`.
HostTensor slice_rows(const HostTensor& tensor, std::int64_t rows, std::int64_t first, std::int64_t count,
                      const Dims& shape);

}  // namespace fusejit::tools
