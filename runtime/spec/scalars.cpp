#include "runtime/spec/scalars.hpp"

#include <fmt/core.h>

#include <cmath>
#include <limits>

namespace fusejit::detail {
namespace {

double default_eps(OpKind kind) {
  switch (kind) {
    case OpKind::layer_norm:
    case OpKind::group_norm:
    case OpKind::activation:
    case OpKind::add:
      return 1e-5;
    case OpKind::rms_norm:
    case OpKind::qkv:
      return 1e-6;
    case OpKind::l2_norm:
      return 1e-10;
  }
  refuse_unnamed(kind);
}

std::optional<ScalarFault> find_bound_fault(const Quant& quant, const Scalars& scalars) {
  const bool whole = is_integer(quant.dtype);
  const double highest = format_of(quant.dtype).limit;
  const double lowest = whole ? -highest - 1 : -highest;
  for (const auto& [key, bound] : {std::pair{"min", scalars.min}, {"max", scalars.max}}) {
    if (!(bound >= lowest && bound <= highest) || (whole && bound != std::trunc(bound))) {
      return ScalarFault{key, fmt::format("is {}; for {} it should be {} from {} to {}", bound, name_of(quant.dtype),
                                          whole ? "a whole number" : "a number", lowest, highest)};
    }
  }
  if (scalars.min <= scalars.max) return std::nullopt;
  return ScalarFault{"min", fmt::format("is {}; it should not exceed max, which is {}", scalars.min, scalars.max)};
}

}  // namespace

Scalars default_scalars(const OpSpec& spec) {
  const Quant quant = spec.quant.value_or(Quant{});
  Scalars scalars{.eps = spec.eps.value_or(default_eps(spec.kind)),
                  .residual_alpha = spec.residual_alpha,
                  .weight_offset = spec.weight_offset,
                  .multiplier = quant.multiplier.value_or(1),
                  .min = quant.min.value_or(-format_of(quant.dtype).limit),
                  .max = quant.max.value_or(format_of(quant.dtype).limit),
                  .gate_limit = spec.gate_limit.value_or(std::numeric_limits<double>::infinity()),
                  .up_offset = spec.up_offset.value_or(0),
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

  for (const auto& [key, value] :
       {std::pair{"eps", scalars.eps},
        {"residual_alpha", scalars.residual_alpha},
        {"weight_offset", scalars.weight_offset},
        {"multiplier", scalars.multiplier},
        {"up_offset", scalars.up_offset},
        {"gate_limit", std::isinf(scalars.gate_limit) && !spec.gate_limit ? 0 : scalars.gate_limit}}) {
    if (!fits(value)) return misfit(key, value);
  }
  for (const auto& [key, value] : {std::pair{"eps", scalars.eps}, {"gate_limit", scalars.gate_limit}}) {
    if (value < 0) return ScalarFault{key, fmt::format("is {}; it should not be negative", value)};
  }
  if (spec.epilogue) {
    int index = 0;
    for (const auto& scalar : spec.epilogue->scalars) {
      if (const double value = scalars.epilogue[index++]; !fits(value)) return misfit(scalar.first, value);
    }
  }
  return spec.quant ? find_bound_fault(*spec.quant, scalars) : std::nullopt;
}

}  // namespace fusejit::detail
