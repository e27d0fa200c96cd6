// Tensors in host memory, read and written as float64. None of this shares code with the kernels.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "runtime/spec/op_spec.hpp"

namespace fusejit::tools {

using detail::OpSpec;
using detail::Role;

// The nearest value of the dtype, ties to even. Codes saturate; NaN becomes 0 in int8, and 6 in fp4. fp8_e8m0 rounds
// up.
double round_to(DType dtype, double value);

// Neighbouring values of a dtype have neighbouring ordinals. `value` is one of them, and finite.
std::int64_t ordinal(DType dtype, double value);

// Packed, last axis fastest. The count and the indices are of values, of which an element of fp4 has two.
struct HostTensor {
  HostTensor() = default;
  HostTensor(DType element_type, const Dims& sizes);

  [[nodiscard]] std::int64_t count() const {
    return static_cast<std::int64_t>(bytes.size() / size_of(dtype)) * detail::values_in_element(dtype);
  }
  [[nodiscard]] double get(std::int64_t index) const;
  void set(std::int64_t index, double value);

  bool operator==(const HostTensor&) const = default;

  DType dtype = DType::f32;
  Dims shape;
  std::string bytes;
};

using HostTensors = std::map<Role, HostTensor>;

}  // namespace fusejit::tools
