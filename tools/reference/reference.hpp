// docs/ops.md in float64 on the CPU. The inputs must suit the op, and include what its caches hold before the launch.
// An epilogue may cause a NoReference.
#pragma once

#include <functional>

#include "tools/reference/accuracy.hpp"
#include "tools/reference/host_tensor.hpp"

namespace fusejit::tools {

// Says which rows to judge. Null is for all of them.
using RowFilter = std::function<bool(std::int64_t row)>;

// The rows that `row_counts` leaves out are zero.
HostTensors compute_reference(const OpSpec& spec, const HostTensors& inputs);

// A value that is rounded on the way (residual_out, a scale) is checked first, and the rest is computed from
// it. Where such a rounding is not among the outputs, and is too close to call, either neighbour will do. The
// padding of scales must be zero.
Verdict check_against_reference(const OpSpec& spec, const HostTensors& inputs, const HostTensors& outputs,
                                const RowFilter& wanted = nullptr);

}  // namespace fusejit::tools
