// Which keys count for a query, and where they lie, as docs/attention.md says.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "runtime/spec/shapes.hpp"
#include "tools/reference/host_tensor.hpp"

namespace fusejit::tools::attention {

struct CountedKey {
  std::int64_t place;  // in the caches, counted through the blocks' pages
  double bias;         // that the mask adds to its score
};

// The lowest finite value of a mask's dtype, which like -inf marks a key that does not count.
inline double lowest_of(DType dtype) {
  return dtype == DType::f16 ? -65504 : (dtype == DType::bf16 ? -0x1.fep127 : -0x1.fffffep127);
}

// `row` counts through x's sequences, queries and heads.
inline std::vector<CountedKey> counted_keys(const OpSpec& spec, const HostTensors& inputs, std::int64_t row) {
  const Dims& x_shape = inputs.at(Role::x).shape;
  const std::int64_t head = row % x_shape[2];
  const std::int64_t query = row / x_shape[2] % x_shape[1];
  const std::int64_t sequence = row / x_shape[2] / x_shape[1];
  const Dims& cache = inputs.at(Role::k).shape;
  const std::int64_t pages = spec.has(Role::block_table) ? inputs.at(Role::block_table).shape[1] : 1;

  std::int64_t end = pages * cache[1];
  if (spec.has(Role::lengths)) {
    const double length = std::clamp(inputs.at(Role::lengths).get(sequence), 0.0, static_cast<double>(end));
    end = static_cast<std::int64_t>(length) - x_shape[1] + query + 1;
  }
  std::vector<CountedKey> keys;
  for (std::int64_t key = spec.window && *spec.window < end ? end - *spec.window : 0; key < end; ++key) {
    const double block = spec.has(Role::block_table)
                             ? inputs.at(Role::block_table).get(sequence * pages + key / cache[1])
                             : static_cast<double>(sequence);
    if (block < 0 || block >= static_cast<double>(cache[0])) continue;
    double bias = 0;
    if (spec.has(Role::mask)) {
      const HostTensor& mask = inputs.at(Role::mask);
      const Dims& shape = mask.shape;
      const double value =
          mask.get(((sequence % shape[0] * shape[1] + head % shape[1]) * shape[2] + query % shape[2]) * shape[3] +
                   key % shape[3]);
      if (mask.dtype == DType::bool_ ? value == 0 : value <= lowest_of(mask.dtype)) continue;
      if (mask.dtype != DType::bool_) bias = value;
    }
    keys.push_back({static_cast<std::int64_t>(block) * cache[1] + key % cache[1], bias});
  }
  return keys;
}

}  // namespace fusejit::tools::attention
