// The numbers that a spec gives defaults for and a launch may override. They never reach a source.
#pragma once

#include <fusejit/common/arguments.cuh>
#include <string>

#include "runtime/spec/op_spec.hpp"

namespace fusejit::detail {

using Scalars = kernels::Scalars<double>;

// The epilogue's are in the order of their names.
Scalars default_scalars(const OpSpec& spec);

struct ScalarFault {
  std::string key;
  std::string problem;
};

std::optional<ScalarFault> find_fault(const OpSpec& spec, const Scalars& scalars);

}  // namespace fusejit::detail
