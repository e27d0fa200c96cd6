#include "runtime/spec/scalars.hpp"

#include <fmt/core.h>

#include <cmath>
#include <limits>

#include "runtime/ops/family.hpp"

namespace fusejit::detail {
namespace {

constexpr double kNoLimit = std::numeric_limits<double>::infinity();

double limit_of(const Quant& quant) { return format_of(quant.dtype).limit; }

std::optional<std::string> problem_with_code(const Quant& quant, double value) {
  const bool whole = is_integer(quant.dtype);
  const double highest = limit_of(quant);
  const double lowest = whole ? -highest - 1 : -highest;
  if (value >= lowest && value <= highest && (!whole || value == std::trunc(value))) return std::nullopt;
  return fmt::format("is {}; for {} it should be {} from {} to {}", value, name_of(quant.dtype),
                     whole ? "a whole number" : "a number", lowest, highest);
}

std::optional<std::string> problem_with(const OpSpec& spec, Range range, double value) {
  if (range == Range::code) return problem_with_code(spec.quant.value(), value);
  if (range == Range::fraction && !(value >= 0 && value <= 1)) {
    return fmt::format("is {}; it should be from 0 to 1", value);
  }
  if (range == Range::count && !(value >= 0 && value <= 0x1p53 && value == std::trunc(value))) {
    return fmt::format("is {}; it should be a whole number from 0 to 2^53", value);
  }
  if (range == Range::limit && value == kNoLimit && !spec.gate_limit) return std::nullopt;
  const bool wide = spec.dtype == DType::f64;
  const double largest = wide ? std::numeric_limits<double>::max() : std::numeric_limits<float>::max();
  const double smallest = wide ? std::numeric_limits<double>::min() : std::numeric_limits<float>::min();
  if (value != 0 && !(std::abs(value) >= smallest && std::abs(value) <= largest)) {
    return fmt::format("is {}; it should be a finite number that {} can hold", value, name_of(spec.real_dtype()));
  }
  if (value < 0 && range != Range::finite) return fmt::format("is {}; it should not be negative", value);
  return std::nullopt;
}

}  // namespace

Scalars default_scalars(const OpSpec& spec) {
  const Quant quant = spec.quant.value_or(Quant{});
  Scalars scalars{};
#define FUSEJIT_ROW(name, holder, fallback, ...) scalars.name = std::optional<double>((holder).name).value_or(fallback);
  FUSEJIT_SCALARS(FUSEJIT_ROW)
#undef FUSEJIT_ROW
  if (!spec.epilogue) return scalars;
  for (int index = 0; const auto& [name, value] : spec.epilogue->scalars) scalars.epilogue[index++] = value;
  return scalars;
}

ScalarSet scalars_taken(const OpSpec& spec) {
  ScalarSet scalars;
#define FUSEJIT_ROW(name, holder, fallback, range, taken, ...) scalars.add(Scalar::name, taken);
  FUSEJIT_SCALARS(FUSEJIT_ROW)
#undef FUSEJIT_ROW
  return scalars;
}

OpSpec with_scalars(OpSpec spec, const Scalars& scalars, ScalarSet stated) {
  const bool clamps = spec.clamps_gate();
  Quant unused;
  Quant& quant = spec.quant ? *spec.quant : unused;
#define FUSEJIT_ROW(name, holder, ...)                              \
  (holder).name = std::remove_reference_t<decltype(holder)>{}.name; \
  if (stated.has(Scalar::name) && scalars.name != kNoLimit) (holder).name = scalars.name;
  FUSEJIT_SCALARS(FUSEJIT_ROW)
#undef FUSEJIT_ROW
  if (clamps && !spec.clamps_gate()) spec.up_offset = 0;  // which keeps the kernels that clamp
  if (!spec.epilogue) return spec;
  for (int index = 0; auto& [name, value] : spec.epilogue->scalars) value = scalars.epilogue[index++];
  return spec;
}

std::optional<ScalarFault> find_fault(const OpSpec& spec, const Scalars& scalars, ScalarSet changed) {
  for (const Scalar scalar : changed) {
    const ScalarRow& row = kScalarRows[index_of(scalar)];
    if (const auto problem = problem_with(spec, row.range, scalars.*row.member)) {
      return ScalarFault{std::string(name_of(scalar)), *problem};
    }
  }
  if (scalars.min > scalars.max) {
    return ScalarFault{"min", fmt::format("is {}; it should not exceed max, which is {}", scalars.min, scalars.max)};
  }
  if (!spec.epilogue) return std::nullopt;
  for (int index = 0; const auto& [name, value] : spec.epilogue->scalars) {
    if (const auto problem = problem_with(spec, Range::finite, scalars.epilogue[index++])) return {{name, *problem}};
  }
  return std::nullopt;
}

}  // namespace fusejit::detail
