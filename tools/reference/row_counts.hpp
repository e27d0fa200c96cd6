// The rows that `row_counts` leaves out.
#pragma once

#include "tools/reference/host_tensor.hpp"

namespace fusejit::tools {

// Every row is live in an op without `row_counts`.
bool is_live_row(const HostTensors& inputs, std::int64_t row);

// Whether the tensor has values of its own for each of x's rows.
bool goes_by_row(const OpSpec& spec, Role role);

// Sets every byte that belongs to a dead row, in each of `tensors` that goes by row.
void fill_dead_rows(const OpSpec& spec, const HostTensors& inputs, HostTensors& tensors, unsigned char byte);

}  // namespace fusejit::tools
