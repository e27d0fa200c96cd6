#include "tools/reference/row_counts.hpp"

#include <algorithm>

#include "runtime/spec/operands.hpp"
#include "tools/reference/scales.hpp"

namespace fusejit::tools {

bool is_live_row(const HostTensors& inputs, std::int64_t row) {
  const auto counts = inputs.find(Role::row_counts);
  if (counts == inputs.end()) return true;
  const std::int64_t rows_in_batch = inputs.at(Role::x).shape[1];
  return static_cast<double>(row % rows_in_batch) < counts->second.get(row / rows_in_batch);
}

bool goes_by_row(const OpSpec& spec, Role role) {
  return (detail::kFullSize | detail::kShapedOutputs).has(role) && operand_kind(spec, role) == OperandKind::full;
}

void fill_dead_rows(const OpSpec& spec, const HostTensors& inputs, HostTensors& tensors, unsigned char byte) {
  if (!inputs.contains(Role::row_counts)) return;
  const Dims& x_shape = inputs.at(Role::x).shape;
  const std::int64_t rows = x_shape[0] * x_shape[1];
  for (auto& [role, tensor] : tensors) {
    if (role == Role::scale) tensor = plain_scales(spec, x_shape, tensor);
    for (std::int64_t row = 0; goes_by_row(spec, role) && row < rows; ++row) {
      const std::int64_t row_bytes = std::ssize(tensor.bytes) / rows;
      if (!is_live_row(inputs, row)) {
        std::fill_n(tensor.bytes.begin() + row * row_bytes, row_bytes, static_cast<char>(byte));
      }
    }
    if (role == Role::scale) tensor = stored_scales(spec, x_shape, tensor);
  }
}

}  // namespace fusejit::tools
