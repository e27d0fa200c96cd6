// What the reference is given to work on.
#pragma once

#include "runtime/spec/shapes.hpp"
#include "tools/reference/expression.hpp"
#include "tools/reference/reference.hpp"
#include "tools/reference/settler.hpp"

namespace fusejit::tools {

// What stands for an input that the op lacks.
double neutral_value(Role role);

// An op with its tensors. It either writes the outputs or judges them.
struct Problem {
  Problem(const OpSpec& op, const HostTensors& inputs, const HostTensors& outputs, const RowFilter& filter);

  [[nodiscard]] bool strided() const { return unit_kind(spec) == detail::UnitKind::column; }
  [[nodiscard]] std::int64_t units_per_outer() const {
    return strided() ? sizes.spatial : std::max<std::int64_t>(spec.groups, 1);
  }
  [[nodiscard]] const HostTensor& tensor(Role role) const { return *tensors[detail::index_of(role)]; }

  const OpSpec& spec;
  RowFilter wanted;
  Dims shape;
  detail::Sizes sizes;
  detail::Scalars scalars;
  detail::Rotation rotation{};
  Expression epilogue;
  TensorsByRole tensors{};
  HostTensors* results = nullptr;  // null when judging
};

}  // namespace fusejit::tools
