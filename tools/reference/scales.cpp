#include "tools/reference/scales.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "runtime/spec/shapes.hpp"

namespace fusejit::tools {
namespace {

using i64 = std::int64_t;

constexpr int kMantissaBits = 23;

// A host tensor is packed whatever its strides on the device, so only layouts with words differ from the plain one.
bool is_plain(const OpSpec& spec) { return detail::placement_of(spec.scale_layout()).scales_in_word == 1; }

// Visits each scale's index among the plain ones, and its byte among the stored.
template <class Visit>
void for_each_scale(const OpSpec& spec, const HostTensor& plain, Visit visit) {
  const i64 count = scales_in_row(spec);
  const i64 words = detail::divide_up(count, 4);
  for (i64 index = 0; index < plain.count(); ++index) {
    const i64 r = index / count;
    const i64 c = index % count;
    visit(index, spec.scale_layout() == ScaleLayout::swizzled ? swizzled_place(r, c, count) : r * words * 4 + c);
  }
}

}  // namespace

i64 swizzled_place(i64 row, i64 group, i64 in_row) {
  return (row / 128 * detail::divide_up(in_row, 4) + group / 4) * 512 + row % 32 * 16 + row % 128 / 32 * 4 + group % 4;
}

HostTensor zero_plain_scales(const OpSpec& spec, const Dims& x_shape) {
  Dims shape = combined_shape(spec, x_shape);
  shape[shape.rank() - 1] = scales_in_row(spec);
  return {spec.quant ? detail::scale_format_of(spec.quant->mode).dtype : dtype_of(spec, Role::scale), shape};
}

HostTensor plain_scales(const OpSpec& spec, const Dims& x_shape, const HostTensor& stored) {
  if (is_plain(spec)) return stored;
  HostTensor plain = zero_plain_scales(spec, x_shape);
  for_each_scale(spec, plain, [&](i64 index, i64 byte) {
    if (plain.dtype != DType::f32) {
      plain.bytes[index] = stored.bytes[byte];
    } else {
      plain.set(index,
                std::bit_cast<float>(std::uint32_t{static_cast<std::uint8_t>(stored.bytes[byte])} << kMantissaBits));
    }
  });
  return plain;
}

HostTensor stored_scales(const OpSpec& spec, const Dims& x_shape, const HostTensor& plain) {
  if (is_plain(spec)) return plain;
  HostTensor stored(dtype_of(spec, Role::scale), shape_of(spec, Role::scale, x_shape));
  for_each_scale(spec, plain, [&](i64 index, i64 byte) {
    stored.bytes[byte] =
        plain.dtype != DType::f32
            ? plain.bytes[index]
            : static_cast<char>(std::bit_cast<std::uint32_t>(static_cast<float>(plain.get(index))) >> kMantissaBits);
  });
  return stored;
}

double block_scale(const Quant& quant, double amax, double static_scale) {
  if (!std::isfinite(static_cast<float>(amax))) return std::numeric_limits<double>::quiet_NaN();
  const double limit = detail::format_of(quant.dtype).limit;
  if (quant.mode == QuantMode::nvfp4) return round_to(DType::fp8_e4m3, amax / limit / static_scale);
  const double scale =
      quant.scale_rounding == ScaleRounding::ceil ? amax / limit : std::exp2(std::logb(amax) - std::logb(limit));
  return round_to(DType::fp8_e8m0, scale);
}

}  // namespace fusejit::tools
