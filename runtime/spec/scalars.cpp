#include "runtime/spec/scalars.hpp"

#include <fmt/core.h>

#include <cmath>
#include <limits>

namespace fusejit::detail {
namespace {

double default_eps(OpKind kind) {
  if (kind == OpKind::rms_norm) return 1e-6;
  return kind == OpKind::l2_norm ? 1e-10 : 1e-5;
}

std::optional<ScalarFault> find_bound_fault(const Quant& quant, const Scalars& scalars) {
  const bool int8 = quant.dtype == DType::int8;
  const double highest = quant_limit(quant.dtype);
  const double lowest = int8 ? -128 : -highest;
  for (const auto& [key, bound] : {std::pair{"min", scalars.min}, {"max", scalars.max}}) {
    if (!(bound >= lowest && bound <= highest) || (int8 && bound != std::trunc(bound))) {
      return ScalarFault{key, fmt::format("is {}; for {} it should be {} from {} to {}", bound, name_of(quant.dtype),
                                          int8 ? "a whole number" : "a number", lowest, highest)};
    }
  }
  if (scalars.min <= scalars.max) return std::nullopt;
  return ScalarFault{"min", fmt::format("is {}; it should not exceed max, which is {}", scalars.min, scalars.max)};
}

}  // namespace

double quant_limit(DType dtype) {
  if (dtype == DType::int8) return 127;
  return dtype == DType::fp8_e4m3 ? 448 : 57344;
}

Scalars default_scalars(const OpSpec& spec) {
  const Quant quant = spec.quant.value_or(Quant{});
  Scalars scalars{.eps = spec.eps.value_or(default_eps(spec.kind)),
                  .residual_alpha = spec.residual_alpha,
                  .weight_offset = spec.weight_offset,
                  .multiplier = quant.multiplier.value_or(1),
                  .min = quant.min.value_or(-quant_limit(quant.dtype)),
                  .max = quant.max.value_or(quant_limit(quant.dtype)),
                  .epilogue = {}};
  if (spec.epilogue) {
    int index = 0;
    for (const auto& [name, value] : spec.epilogue->scalars) scalars.epilogue[index++] = value;
  }
  return scalars;
}

std::optional<ScalarFault> find_fault(const OpSpec& spec, const Scalars& scalars) {
  const bool wide = spec.dtype == DType::f64;
  const double largest = wide ? std::numeric_limits<double>::max() : std::numeric_limits<float>::max();
  const double smallest = wide ? std::numeric_limits<double>::min() : std::numeric_limits<float>::min();
  const auto fits = [&](double value) {
    return value == 0 || (std::abs(value) >= smallest && std::abs(value) <= largest);
  };
  const auto misfit = [&](std::string_view key, double value) {
    return ScalarFault{std::string(key), fmt::format("is {}; it should be a finite number that {} can hold", value,
                                                     name_of(spec.real_dtype()))};
  };

  for (const auto& [key, value] : {std::pair{"eps", scalars.eps},
                                   {"residual_alpha", scalars.residual_alpha},
                                   {"weight_offset", scalars.weight_offset},
                                   {"multiplier", scalars.multiplier}}) {
    if (!fits(value)) return misfit(key, value);
  }
  if (scalars.eps < 0) return ScalarFault{"eps", fmt::format("is {}; it should not be negative", scalars.eps)};
  if (spec.epilogue) {
    int index = 0;
    for (const auto& scalar : spec.epilogue->scalars) {
      if (const double value = scalars.epilogue[index++]; !fits(value)) return misfit(scalar.first, value);
    }
  }
  return spec.quant ? find_bound_fault(*spec.quant, scalars) : std::nullopt;
}

}  // namespace fusejit::detail
