// The accuracy that docs/ops.md promises, as a test of one output tensor.
#pragma once

#include <cmath>
#include <map>
#include <string>

#include "tools/reference/host_tensor.hpp"

namespace fusejit::tools {

struct Tolerance {
  double relative;
  double absolute;

  [[nodiscard]] double at(double want) const { return relative * std::abs(want) + absolute; }
};

Tolerance tolerance_of(DType dtype);

// How far one element is from the reference.
struct Deviation {
  double got = 0;
  double want = 0;
  double error = 0;  // for a quantized code, in steps
  double share = 0;  // of what is allowed: above 1 fails
};

Deviation value_deviation(double got, double want, Tolerance tolerance);
// Of a value that was rounded to `dtype`, in which a `want` past the range is infinite.
Deviation rounded_deviation(DType dtype, double got, double want, Tolerance tolerance);
// Of an output in a floating `dtype` that was computed in f32. `slack` is how far roundings that no output shows may
// have moved it.
Deviation output_deviation(DType dtype, double got, double want, double slack = 0);
Deviation code_deviation(DType dtype, double got, double want);

struct Accuracy {
  bool codes = false;
  std::int64_t count = 0;
  std::int64_t inexact = 0;
  double largest_error = 0;
  Deviation worst;
  std::int64_t worst_index = 0;

  void include(std::int64_t index, const Deviation& deviation);
  void merge(const Accuracy& other);
  [[nodiscard]] bool passed() const;
  [[nodiscard]] std::string summary() const;
};

using Verdict = std::map<Role, Accuracy>;

bool passed(const Verdict& verdict);
std::string summary(const Verdict& verdict);

// Against values that were computed elsewhere, of the same dtype and count.
Accuracy compare(const HostTensor& got, const HostTensor& want);

}  // namespace fusejit::tools
