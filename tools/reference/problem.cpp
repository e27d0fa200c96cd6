#include "tools/reference/problem.hpp"

#include <limits>

#include "tools/reference/row_counts.hpp"

namespace fusejit::tools {

// A new tensor does not compile until it has a case here.
double neutral_value(Role role) {
  switch (role) {
    case Role::bias:
    case Role::input_bias:
    case Role::residual:
    case Role::mod_scale:
    case Role::mod_shift:
      return -0.0;  // adding it keeps the sign of a zero
    case Role::weight:
    case Role::x_gate:
    case Role::static_scale:
      return 1;
    case Role::amax_limit:
      return std::numeric_limits<double>::infinity();
    case Role::input_norm_weight:  // these and the outputs have none
    case Role::gate:
    case Role::row_counts:
    case Role::cos:
    case Role::sin:
    case Role::positions:
    case Role::k:
    case Role::v:
    case Role::k_weight:
    case Role::slots:
    case Role::k_scale:
    case Role::v_scale:
    case Role::k_out:
    case Role::k_cache:
    case Role::v_cache:
    case Role::x:
    case Role::y:
    case Role::residual_out:
    case Role::y_unquantized:
    case Role::scale:
    case Role::mean:
    case Role::variance:
    case Role::rstd:
    case Role::norm:
      break;
  }
  return std::numeric_limits<double>::quiet_NaN();
}

Problem::Problem(const OpSpec& op, const HostTensors& inputs, const HostTensors& outputs, const RowFilter& filter)
    : spec(op),
      wanted([&inputs, filter](std::int64_t row) { return is_live_row(inputs, row) && (!filter || filter(row)); }),
      shape(inputs.at(Role::x).shape),
      sizes(sizes_of(op, shape)),
      scalars(default_scalars(op)) {
  for (const auto* given : {&inputs, &outputs}) {
    for (const auto& [role, tensor] : *given) tensors[detail::index_of(role)] = &tensor;
  }
  if (op.rope) rotation = rotation_of(op);
  if (op.epilogue) epilogue = interpret(*op.epilogue);
}

}  // namespace fusejit::tools
