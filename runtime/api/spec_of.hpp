// For the bindings, which are built without CUDA's headers.
#pragma once

#include "runtime/spec/op_spec.hpp"

namespace fusejit::detail {

const OpSpec& spec_of(const Op& op);

}  // namespace fusejit::detail
