// Runs ops on whichever driver the test program has: the fake one with the emulator, or a real GPU.
#pragma once

#include <vector>

#include "runtime/driver/device.hpp"
#include "runtime/spec/config.hpp"
#include "tests/kernels/cases.hpp"
#include "tools/gpu/operands.hpp"
#include "tools/trials/trials.hpp"

namespace fusejit::tests {

using detail::parse_op;
using detail::Role;
using tools::HostTensor;
using tools::HostTensors;
using tools::inaccuracy;
using tools::Operands;
using Placements = std::map<Role, tools::Placement>;

// Defined by each test program.
bool on_real_gpu();

// All come from one runtime. A null context means the current one.
Op make_op(const OpSpec& spec, Context context = nullptr);
Counters op_counters();

HostTensor tensor_of_values(DType dtype, const Dims& shape, const std::vector<double>& values);
HostTensor filled(DType dtype, const Dims& shape, double value);
std::vector<double> values_of(const HostTensor& tensor);

// Rows [first, first + count) of a packed tensor with `rows` rows, as a tensor of `shape`.
HostTensor slice_rows(const HostTensor& tensor, std::int64_t rows, std::int64_t first, std::int64_t count,
                      const Dims& shape);

HostTensors run(const OpSpec& spec, const HostTensors& inputs, const Placements& placements = {});

}  // namespace fusejit::tests
