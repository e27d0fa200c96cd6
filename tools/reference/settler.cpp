#include "tools/reference/settler.hpp"

#include <algorithm>
#include <cmath>

namespace fusejit::tools {

double Settler::to_code(double v) const {
  const Quant& quant = spec_.quant.value();
  if (detail::is_integer(quant.dtype)) v = quant.round == Rounding::away ? std::round(v) : std::nearbyint(v);
  return round_to(quant.dtype, std::clamp(v, scalars_.min, scalars_.max));
}

Deviation Settler::deviation(Role role, DType dtype, double got, double want) const {
  if (!detail::is_code(dtype)) {
    // A scale is a maximum over the limit, so it has that maximum's tolerance.
    const double limit = role == Role::scale ? detail::format_of(spec_.quant.value().dtype).limit : 1;
    const double nearest = round_to(dtype, want);
    // An f64 y is no more accurate than the arithmetic.
    const Tolerance tolerance = tolerance_of(dtype == DType::f64 ? spec_.real_dtype() : dtype);
    return value_deviation(got, std::isinf(nearest) ? nearest : want, {tolerance.relative, tolerance.absolute / limit});
  }
  Deviation found = code_deviation(dtype, got, to_code(want));
  // Near zero, fp8's steps are finer than f32 arithmetic on values of order 1.
  const double noise = std::abs(kNoise / units_per_code_);
  if (found.share > 1 && got >= to_code(want - noise) && got <= to_code(want + noise)) found.share = 1;
  return found;
}

}  // namespace fusejit::tools
