#include "tools/ops/linear/weights.hpp"

#include "runtime/support/integers.hpp"
#include "tools/reference/scales.hpp"

namespace fusejit::tools::linear {
namespace {

using namespace detail::linear;

// Of an element in a tensor that may lack the last axes, or have any at size 1.
std::int64_t index_in(const HostTensor& tensor, std::span<const std::int64_t> place) {
  std::int64_t index = 0;
  for (int axis = 0; axis < std::min<int>(tensor.shape.rank(), static_cast<int>(place.size())); ++axis) {
    if (tensor.shape[axis] != 1) index = index * tensor.shape[axis] + place[axis];
  }
  return index;
}

double scale_of(const OpSpec& spec, const HostTensor& scales, std::int64_t outputs, std::int64_t expert,
                std::int64_t column, std::int64_t group) {
  const ScaleGrid grid = scale_grid_of(spec);
  if (spec.swizzled_scales) return scales.get(swizzled_place(expert * outputs + column, group, grid.in_row));
  const std::array place{expert, column / grid.outputs, group / grid.in_element};
  const std::int64_t index = index_in(scales, std::span(place).subspan(has_experts(spec) ? 0 : 1));
  if (grid.in_element == 1) return scales.get(index);
  HostTensor exponent(grid.dtype, {1});
  exponent.bytes[0] = scales.bytes[index * grid.in_element + group % grid.in_element];
  return exponent.get(0);
}

}  // namespace

void read_column(const OpSpec& spec, const HostTensors& inputs, const WeightRow& row, std::int64_t expert,
                 std::int64_t column, std::vector<double>& values) {
  const std::int64_t outputs = spec.*row.columns;
  const std::int64_t width = spec.width();
  const std::int64_t group = scale_grid_of(spec).values;
  const HostTensor& weight = inputs.at(row.weight);
  double of_weight = 1;
  if (spec.has(row.static_scale)) {
    of_weight = inputs.at(row.static_scale).get(index_in(inputs.at(row.static_scale), std::array{expert}));
  }
  values.resize(width);
  for (std::int64_t first = 0; first < width; first += group) {
    const double scale =
        spec.has(row.scale) ? scale_of(spec, inputs.at(row.scale), outputs, expert, column, first / group) : 1;
    for (std::int64_t k = first; k < std::min(first + group, width); ++k) {
      const std::int64_t index = spec.transposed ? k * outputs + column : column * width + k;
      values[k] = weight.get(expert * outputs * width + index) * scale * of_weight;
    }
  }
}

}  // namespace fusejit::tools::linear
