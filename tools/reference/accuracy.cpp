#include "tools/reference/accuracy.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>

namespace fusejit::tools {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kInexactCodes = 0.001;
constexpr double kLargeTensor = 100000;

// Infinities and NaNs are either matched or infinitely wrong.
Deviation special_deviation(double got, double want) {
  const double error = got == want || (std::isnan(got) && std::isnan(want)) ? 0 : kInfinity;
  return {got, want, error, error};
}

}  // namespace

Tolerance tolerance_of(DType dtype) {
  if (dtype == DType::f64) return {1e-12, 1e-12};
  if (dtype == DType::f32) return {1e-5, 1e-5};
  if (dtype == DType::f16) return {1e-3, 1e-4};
  return dtype == DType::bf16 ? Tolerance{8e-3, 1e-3} : Tolerance{0, 0};  // codes are judged by code_deviation()
}

Deviation value_deviation(double got, double want, Tolerance tolerance) {
  if (got == want || !std::isfinite(got) || !std::isfinite(want)) return special_deviation(got, want);
  const double error = std::abs(got - want);
  return {got, want, error, error / tolerance.at(want)};
}

Deviation rounded_deviation(DType dtype, double got, double want, Tolerance tolerance) {
  const double nearest = round_to(dtype, want);
  return value_deviation(got, std::isinf(nearest) ? nearest : want, tolerance);
}

Deviation output_deviation(DType dtype, double got, double want, double slack) {
  const Tolerance tolerance = tolerance_of(dtype == DType::f64 ? DType::f32 : dtype);
  return rounded_deviation(dtype, got, want, {tolerance.relative, tolerance.absolute + slack});
}

Deviation code_deviation(DType dtype, double got, double want) {
  if (got == want || !std::isfinite(got) || !std::isfinite(want)) return special_deviation(got, want);
  const auto steps = static_cast<double>(std::abs(ordinal(dtype, got) - ordinal(dtype, want)));
  return {got, want, steps, steps};
}

void Accuracy::include(std::int64_t index, const Deviation& deviation) {
  merge({codes, 1, deviation.error > 0 ? 1 : 0, deviation.error, deviation, index});
}

void Accuracy::merge(const Accuracy& other) {
  codes = other.codes;
  count += other.count;
  inexact += other.inexact;
  largest_error = std::max(largest_error, other.largest_error);
  if (other.worst.share > worst.share) {
    worst = other.worst;
    worst_index = other.worst_index;
  }
}

bool Accuracy::passed() const {
  // The promised share is of a large tensor. A small one is a sample, so it gets that sample's spread.
  const double expected = kInexactCodes * static_cast<double>(count);
  const double allowed = static_cast<double>(count) >= kLargeTensor ? expected : expected + 3 * std::sqrt(expected) + 1;
  return worst.share <= 1 && (!codes || static_cast<double>(inexact) <= allowed);
}

std::string Accuracy::summary() const {
  std::string figures = codes
                            ? fmt::format("{} of {} codes differ", inexact, count)
                            : fmt::format("max error {:.3g} ({:.0f}% of tolerance)", largest_error, worst.share * 100);
  if (passed()) return figures;
  return fmt::format("WRONG: {}; element {} is {}, and should be {}", figures, worst_index, worst.got, worst.want);
}

bool passed(const Verdict& verdict) {
  return std::ranges::all_of(verdict, [](const auto& output) { return output.second.passed(); });
}

std::string summary(const Verdict& verdict) {
  std::string text;
  for (const auto& [role, accuracy] : verdict) {
    text += fmt::format("{}{} {}", text.empty() ? "" : "; ", detail::name_of(role), accuracy.summary());
  }
  return text.empty() ? "no elements" : text;
}

Accuracy compare(const HostTensor& got, const HostTensor& want) {
  Accuracy accuracy;
  accuracy.codes = !detail::is_real(got.dtype) && got.dtype != DType::int64;  // an index must be exact
  for (std::int64_t i = 0; i < got.count(); ++i) {
    accuracy.include(i, accuracy.codes ? code_deviation(got.dtype, got.get(i), want.get(i))
                                       : value_deviation(got.get(i), want.get(i), tolerance_of(got.dtype)));
  }
  return accuracy;
}

}  // namespace fusejit::tools
