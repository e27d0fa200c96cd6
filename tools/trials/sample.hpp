#pragma once

#include <vector>

#include "runtime/spec/op_spec.hpp"

namespace fusejit::tools {

// The ops of sample.json, which is built into the command.
const std::vector<detail::OpSpec>& sample_specs();

}  // namespace fusejit::tools
