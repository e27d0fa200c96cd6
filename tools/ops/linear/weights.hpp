// A weight of linear in float64, with its scales applied if it is codes.
#pragma once

#include <vector>

#include "runtime/ops/linear/narrow_weights.hpp"
#include "tools/reference/host_tensor.hpp"

namespace fusejit::tools::linear {

// Sets the K values that make one output.
void read_column(const OpSpec& spec, const HostTensors& inputs, const detail::linear::WeightRow& row,
                 std::int64_t expert, std::int64_t column, std::vector<double>& values);

}  // namespace fusejit::tools::linear
