#include "tools/reference/settler.hpp"

#include <algorithm>
#include <cmath>

#include "tools/reference/scales.hpp"

namespace fusejit::tools {

double Settler::to_code(double v) const {
  if (!spec_.quant) return round_to(tensors_[detail::index_of(Role::y)]->dtype, v);
  const Quant& quant = *spec_.quant;
  if (detail::is_integer(quant.dtype)) v = quant.round == Rounding::away ? std::round(v) : std::nearbyint(v);
  return round_to(quant.dtype, std::clamp(v, scalars_.min, scalars_.max));
}

double Settler::to_block_scale(double amax) const {
  const HostTensor* static_scale = tensors_[detail::index_of(Role::static_scale)];
  return block_scale(spec_.quant.value(), amax, static_scale != nullptr ? static_scale->get(0) : 1);
}

// The scale is right if it is that of a maximum within f32's tolerance.
Deviation Settler::block_scale_deviation(double got, double amax) const {
  Deviation found = value_deviation(got, to_block_scale(amax), {0, 0});
  const double slack = tolerance_of(DType::f32).at(amax);
  if (found.error > 0 && got >= to_block_scale(std::max(amax - slack, 0.0)) && got <= to_block_scale(amax + slack)) {
    found.share = 1;
  }
  return found;
}

Deviation Settler::deviation(Role role, DType dtype, double got, double want) const {
  if (is_block_scale(role)) return block_scale_deviation(got, want);
  // With no code for NaN, only the scale shows one.
  if (dtype == DType::fp4_e2m1 && std::isnan(want)) return {got, want};
  if (!detail::is_code(dtype)) {
    // A scale is a maximum over the limit, so it has that maximum's tolerance.
    const double limit = role == Role::scale && spec_.quant ? detail::format_of(spec_.quant->dtype).limit : 1;
    // An f64 y is no more accurate than the arithmetic.
    const Tolerance tolerance = tolerance_of(dtype == DType::f64 ? spec_.real_dtype() : dtype);
    return rounded_deviation(dtype, got, want, {tolerance.relative, tolerance.absolute / limit});
  }
  Deviation found = code_deviation(dtype, got, to_code(want));
  // Near zero, fp8's steps are finer than f32 arithmetic on values of order 1.
  const double noise = std::abs(kNoise / units_per_code_);
  if (found.share > 1 && got >= to_code(want - noise) && got <= to_code(want + noise)) found.share = 1;
  return found;
}

}  // namespace fusejit::tools
