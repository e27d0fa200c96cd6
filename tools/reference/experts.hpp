// The input `experts`, on the host.
#pragma once

#include "tools/reference/host_tensor.hpp"

namespace fusejit::tools {

// -1 for an index that is out of range.
inline std::int64_t expert_of(const OpSpec& spec, const HostTensors& inputs, std::int64_t pair) {
  const double index = inputs.at(Role::experts).get(pair);
  return index >= 0 && index < static_cast<double>(spec.num_experts) ? static_cast<std::int64_t>(index) : -1;
}

}  // namespace fusejit::tools
