#include "tests/kernels/harness.hpp"

#include "runtime/api/state.hpp"

namespace fusejit::tests {
namespace {

const detail::Origin& origin() {
  static const auto runtime = std::make_shared<detail::RuntimeState>(RuntimeOptions{});
  static const detail::Origin instance{runtime, runtime->settings()};
  return instance;
}

}  // namespace

Op make_op(const OpSpec& spec, Context context) { return prepare_op(spec, origin(), context); }

Counters op_counters() { return origin().runtime->monitor.counters(); }

HostTensor tensor_of_values(DType dtype, const Dims& shape, const std::vector<double>& values) {
  HostTensor tensor(dtype, shape);
  for (std::int64_t i = 0; i < tensor.count(); ++i) tensor.set(i, values[i % values.size()]);
  return tensor;
}

HostTensor filled(DType dtype, const Dims& shape, double value) { return tensor_of_values(dtype, shape, {value}); }

std::vector<double> values_of(const HostTensor& tensor) {
  std::vector<double> values(tensor.count());
  for (std::int64_t i = 0; i < tensor.count(); ++i) values[i] = tensor.get(i);
  return values;
}

HostTensor slice_rows(const HostTensor& tensor, std::int64_t rows, std::int64_t first, std::int64_t count,
                      const Dims& shape) {
  HostTensor part(tensor.dtype, shape);
  const std::size_t row_bytes = tensor.bytes.size() / rows;
  part.bytes = tensor.bytes.substr(first * row_bytes, count * row_bytes);
  return part;
}

HostTensors run(const OpSpec& spec, const HostTensors& inputs, const Placements& placements) {
  const Op op = make_op(spec);
  const Operands operands(spec, op, inputs, placements);
  launch(op, operands.list());
  return operands.download_outputs();
}

}  // namespace fusejit::tests
