// Tensors in host memory, read and written as float64. None of this shares code with the kernels.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "runtime/spec/op_spec.hpp"

namespace fusejit::tools {

using detail::OpSpec;
using detail::Role;

// The nearest value of the dtype, ties to even. int8 and fp8 saturate; NaN becomes 0 in int8.
double round_to(DType dtype, double value);

// Neighbouring values of a dtype have neighbouring ordinals. `value` is one of them, and finite.
std::int64_t ordinal(DType dtype, double value);

// Packed, last axis fastest.
struct HostTensor {
  HostTensor() = default;
  HostTensor(DType element_type, const Dims& sizes);

  [[nodiscard]] std::int64_t count() const { return static_cast<std::int64_t>(bytes.size() / size_of(dtype)); }
  [[nodiscard]] double get(std::int64_t index) const;
  void set(std::int64_t index, double value);

  bool operator==(const HostTensor&) const = default;

  DType dtype = DType::f32;
  Dims shape;
  std::string bytes;
};

using HostTensors = std::map<Role, HostTensor>;

// Standard normal values, the same for the same seed. A large tensor repeats after a prime number of them.
HostTensor random_tensor(DType dtype, const Dims& shape, std::uint64_t seed);

// Every input of the op. Modulations vary along the first axis and the channels, as in [B, 1, W].
HostTensors random_inputs(const OpSpec& spec, const Dims& x_shape, std::uint64_t seed);

Dims with_dynamic_sizes(Dims shape, std::int64_t size);

}  // namespace fusejit::tools
