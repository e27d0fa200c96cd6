// The weighted sum of rows that an op with `expert_weights` takes for its x.
#pragma once

#include <cmath>

#include "runtime/spec/shapes.hpp"
#include "tools/reference/experts.hpp"

namespace fusejit::tools::rows {

// The row of x that each weight multiplies, or -1 if there is none.
inline std::int64_t source_of(const OpSpec& spec, const HostTensors& inputs, std::int64_t choice) {
  if (spec.has(Role::experts) && expert_of(spec, inputs, choice) < 0) return -1;
  if (!inputs.contains(Role::sources)) return choice;
  const double source = inputs.at(Role::sources).get(choice);
  const bool exists = source >= 0 && source < static_cast<double>(inputs.at(Role::sources).count());
  return exists ? static_cast<std::int64_t>(source) : -1;
}

// The inputs of after_combining(spec). No output shows the rounded sum, so it is taken in the arithmetic and the order
// that the op is defined to use.
inline HostTensors combined_inputs(const OpSpec& spec, const HostTensors& inputs) {
  const HostTensor& x = inputs.at(Role::x);
  const HostTensor& weights = inputs.at(Role::expert_weights);
  const std::int64_t width = spec.width();
  HostTensor sums(x.dtype, combined_shape(spec, x.shape));
  for (std::int64_t i = 0; i < sums.count(); ++i) {
    double sum = 0;
    for (std::int64_t slot = 0; slot < spec.experts_per_token; ++slot) {
      const std::int64_t choice = i / width * spec.experts_per_token + slot;
      const std::int64_t source = source_of(spec, inputs, choice);
      if (source < 0) continue;
      double value = x.get(source * width + i % width);
      if (spec.has(Role::expert_bias)) {
        value += inputs.at(Role::expert_bias).get(expert_of(spec, inputs, choice) * width + i % width);
      }
      sum = round_to(spec.real_dtype(), std::fma(weights.get(choice), round_to(spec.real_dtype(), value), sum));
    }
    sums.set(i, sum);
  }
  HostTensors combined{{Role::x, std::move(sums)}};
  for (const auto& [role, tensor] : inputs) {
    if (role != Role::x && !detail::kCombining.has(role)) combined.emplace(role, tensor);
  }
  return combined;
}

}  // namespace fusejit::tools::rows
