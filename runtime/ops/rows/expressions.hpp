// The keys `before` and `after` of the row pipeline.
#pragma once

#include "runtime/spec/op_spec.hpp"

namespace fusejit::detail::rows {

// Throws a ConfigError. Adds `scale` where `after` gives one.
void check_expressions(OpSpec& spec);

// The dtype that an expression gives y, residual_out or scale, if one does.
std::optional<DType> expressed_dtype(const OpSpec& spec, Role role);

}  // namespace fusejit::detail::rows
