// Which tensors an op may have, must have, and has by itself.
#pragma once

#include "runtime/spec/op_spec.hpp"

namespace fusejit::detail {

// Throws a ConfigError that names a tensor which the op cannot take, or cannot do without.
void check_tensor_list(const OpSpec& spec);

// Those that a spec need not list.
RoleSet implied_tensors(const OpSpec& spec);

}  // namespace fusejit::detail
