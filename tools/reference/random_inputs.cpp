#include "tools/reference/random_inputs.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <random>

#include "runtime/spec/operands.hpp"
#include "tools/ops/family.hpp"

namespace fusejit::tools {
namespace {

// The leading axes of x, with 1 for the heads if it has an axis of them.
Dims token_axes(const OpSpec& spec, const Dims& x_shape) {
  const int last = x_shape.rank() - 1;
  const bool has_heads = last >= 2 && !(spec.rope && spec.rope->head_dim);
  Dims tokens(std::span(x_shape.begin(), last));
  if (has_heads) tokens[last - 1] = 1;
  return tokens;
}

Dims random_shape(const OpSpec& spec, Role role, const Dims& x_shape) {
  Dims shape = shape_of(spec, role, x_shape);
  const Dims tokens = token_axes(spec, x_shape);
  const bool broadcasts = detail::kModulations.has(role) || operand_kind(spec, role) == OperandKind::broadcast;
  for (int axis = 1; broadcasts && axis < channel_axes(spec).first && shape[0] != kDynamic; ++axis) shape[axis] = 1;
  if (detail::kAngles.has(role) && spec.has(Role::positions)) {
    shape[0] = detail::product(tokens);
  } else if (detail::kAngles.has(role) || role == Role::positions) {
    for (int axis = 0; axis < std::min(shape.rank(), tokens.rank()); ++axis) {
      shape[axis] = std::min(shape[axis], tokens[axis]);
    }
  }
  return shape;
}

HostTensor random_indices(Role role, const Dims& shape, const Dims& x_shape, DType dtype, std::uint64_t seed) {
  HostTensor tensor(dtype, shape);
  std::mt19937_64 generator(seed);
  std::vector<std::int64_t> values(tensor.count());
  std::iota(values.begin(), values.end(), 0);
  std::ranges::shuffle(values, generator);
  for (std::int64_t i = 0; i < tensor.count(); ++i) {
    if (role == Role::row_counts) values[i] = std::uniform_int_distribution<std::int64_t>(0, x_shape[1])(generator);
    tensor.set(i, static_cast<double>(values[i]));
  }
  return tensor;
}

}  // namespace

HostTensor random_tensor(DType dtype, const Dims& shape, std::uint64_t seed, double spread) {
  constexpr std::int64_t kPeriod = 1000003;
  HostTensor tensor(dtype, shape);
  std::mt19937_64 generator(seed);
  std::normal_distribution<double> normal;
  const bool is_index = detail::format_of(dtype).coding == detail::Coding::index;
  for (std::int64_t i = 0; i < std::min(tensor.count(), kPeriod * detail::values_in_element(dtype)); ++i) {
    const double value = spread * normal(generator);
    tensor.set(i, dtype == DType::bool_ ? std::max(value, 0.0) : (is_index ? 3 * value + 2 : value));
  }
  const std::size_t period_bytes = kPeriod * size_of(dtype);
  for (std::size_t at = period_bytes; at < tensor.bytes.size(); at += period_bytes) {
    std::memcpy(&tensor.bytes[at], tensor.bytes.data(), std::min(period_bytes, tensor.bytes.size() - at));
  }
  return tensor;
}

HostTensors random_inputs(const OpSpec& spec, const Dims& x_shape, std::uint64_t seed,
                          std::optional<std::int64_t> keys) {
  const Draw draw{seed, keys};
  HostTensors inputs;
  for (const Role role : spec.tensors.among(detail::kInputs)) {
    const Dims shape = random_shape(spec, role, x_shape);
    if (std::ranges::count(shape, kDynamic) != 0) continue;
    const std::uint64_t own_seed = draw.seed_for(role);
    HostTensor& tensor = inputs[role] =
        detail::kIndices.has(role)
            ? random_indices(role, shape, x_shape, seed % 2 == 0 ? DType::int64 : DType::int32, own_seed)
            : random_tensor(dtype_of(spec, role), shape, own_seed);
    // Values that clip a few standard normal results.
    if (role == Role::static_scale) tensor.set(0, spec.has_block_format() ? 0.00121 : 0.0213);
    if (role == Role::amax_limit) tensor.set(0, 2.7);
  }
  for (std::int64_t i = 0; spec.rope && i < inputs[Role::cos].count(); ++i) {
    const double angle = 3 * inputs[Role::cos].get(i);
    inputs[Role::cos].set(i, std::cos(angle));
    inputs[Role::sin].set(i, std::sin(angle));
  }
  tools_of(spec.kind).complete_inputs(spec, inputs, draw);
  return inputs;
}

Dims with_dynamic_sizes(Dims shape, std::int64_t size) {
  for (int axis = 0; axis < shape.rank(); ++axis) shape[axis] = shape[axis] == kDynamic ? size : shape[axis];
  return shape;
}

}  // namespace fusejit::tools
