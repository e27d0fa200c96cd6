// The reference for qkv, which is an ordinary op for each kind of head and then a scatter.
#pragma once

#include "tools/reference/accuracy.hpp"

namespace fusejit::tools {

HostTensors compute_qkv(const OpSpec& spec, const HostTensors& inputs);

// A place of a cache that no token goes to must be as it was. One that several go to is not judged.
Verdict check_qkv(const OpSpec& spec, const HostTensors& inputs, const HostTensors& outputs);

}  // namespace fusejit::tools
