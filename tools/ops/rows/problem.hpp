// What the reference is given to work on.
#pragma once

#include <cmath>

#include "runtime/ops/rows/axes.hpp"
#include "runtime/spec/rope.hpp"
#include "tools/ops/family.hpp"
#include "tools/reference/expression.hpp"
#include "tools/reference/row_counts.hpp"
#include "tools/reference/settler.hpp"
#include "tools/reference/terms.hpp"

namespace fusejit::tools::rows {

using namespace detail::rows;

// What stands for an input that the op lacks. NaN, which fails every comparison, if nothing does.
inline double neutral_value(Role role) {
  using enum Role;
  // x + -0.0 keeps a zero's sign.
  if (detail::RoleSet{bias, input_bias, residual, mod_scale, mod_shift}.has(role)) return -0.0;
  if (detail::RoleSet{weight, x_gate, static_scale}.has(role)) return 1;
  return role == amax_limit ? HUGE_VAL : std::nan("");
}

// An op with its tensors, whose outputs the reference either writes or judges.
struct Problem {
  Problem(const OpSpec& op, const HostTensors& inputs, const HostTensors& outputs, const RowFilter& filter)
      : spec(op),
        wanted([&inputs, filter](std::int64_t row) { return is_live_row(inputs, row) && (!filter || filter(row)); }),
        shape(inputs.at(Role::x).shape),
        sizes(sizes_of(op, shape)),
        scalars(default_scalars(op)) {
    for (const auto* given : {&inputs, &outputs}) {
      for (const auto& [role, tensor] : *given) tensors[detail::index_of(role)] = &tensor;
    }
    if (op.rope) rotation = rotation_of(op);
    if (!op.before.empty()) before = expression_of(op, detail::Site::before);
    if (!op.after.empty()) after = expression_of(op, detail::Site::after);
    if (op.epilogue) epilogue = interpret(*op.epilogue);
  }

  [[nodiscard]] bool strided() const { return unit_kind(spec) == UnitKind::column; }
  [[nodiscard]] std::int64_t units_per_outer() const {
    return strided() ? sizes.spatial : std::max<std::int64_t>(spec.groups, 1);
  }
  [[nodiscard]] const HostTensor& tensor(Role role) const { return *tensors[detail::index_of(role)]; }

  const OpSpec& spec;
  RowFilter wanted;
  Dims shape;
  Sizes sizes;
  detail::Scalars scalars;
  detail::Rotation rotation{};
  Expression epilogue;
  std::optional<detail::Expression> before;
  std::optional<detail::Expression> after;
  TensorsByRole tensors{};
  HostTensors* results = nullptr;  // null when judging
};

}  // namespace fusejit::tools::rows
