// The block formats, in which a few adjacent values share a scale of one byte. As in quantize.cuh, the step brings v
// into the range of y's codes, and the store rounds it. The arithmetic is f32 for every dtype.
#pragma once

#include <fusejit/access/scales.cuh>
#include <fusejit/quotient.cuh>
#include <fusejit/steps/step.cuh>

namespace fusejit::kernels {

// The names are those of the public enum ScaleRounding.
enum class Exponent : u8 { ceil, floor };

// A format has
//
//   block()           the values that share a scale
//   start(args)       as a step's
//   scale_to(amax)    the scale's byte for a block's largest magnitude, which is NaN if the block holds one
//   to_code_range(v)  v over that scale

// Its scales are powers of two, so all its arithmetic is exact.
template <class C, Exponent Rounding>
class Mx {
 public:
  static constexpr int block() { return 32; }

  FUSEJIT_DEVICE static void start(const Arguments& /*args*/) {}

  FUSEJIT_DEVICE u32 scale_to(f32 amax) {
    constexpr u32 kMantissa = 0x7fffffU;
    constexpr f32 kLimit = format_of(TypeOf<C, Role::y>{}).limit;
    const u32 limit = arch::bits_of(kLimit);
    const u32 peak = arch::bits_of(amax);
    // A mantissa above the limit's carries into the exponent.
    const u32 raised = Rounding == Exponent::ceil ? peak + (kMantissa - (limit & kMantissa)) : peak;
    const int biased = greater(static_cast<int>(raised >> 23) - static_cast<int>(limit >> 23) + 127, 0);
    const bool finite = peak < 0x7f800000U;
    factor_ = arch::from_bits(finite ? static_cast<u32>(254 - biased) << 23 : 0x7fffffffU);
    return finite ? biased : 0xff;
  }

  [[nodiscard]] FUSEJIT_DEVICE f32 to_code_range(f32 v) const { return v * factor_; }

 private:
  f32 factor_;
};

template <class C>
class Nvfp4 {
  static constexpr bool has_tensor_scale() { return Has<C, Role::static_scale>; }

 public:
  static constexpr int block() { return 16; }

  FUSEJIT_DEVICE void start([[maybe_unused]] const Arguments& args) {
    if constexpr (has_tensor_scale()) {
      // See Quantize::start().
      const auto scale = static_cast<f32>(load_item<C, Role::static_scale>(args));
      balance_ = balancing_power(scale);
      tensor_scale_ = scale * balance_;
      inverse_tensor_scale_ = arch::reciprocal(tensor_scale_);
    }
  }

  FUSEJIT_DEVICE u32 scale_to(f32 amax) {
    const f32 poison = amax * 0;  // NaN for an infinity too, which the conversion would saturate
    f32 wanted = quotient(balanced(amax), 6.0F, 1 / 6.0F);
    if constexpr (has_tensor_scale()) wanted = quotient(wanted, tensor_scale_, inverse_tensor_scale_);
    const u32 byte = arch::e4m3_pair(wanted + poison, 0);

    // With its fields moved to those of an f32, the byte lacks only the difference of the two biases.
    scale_ = arch::from_bits((byte & 0x80U) << 24 | (byte & 0x7fU) << 20) * 0x1p120F;
    inverse_ = scale_ == 0 ? 0 : arch::reciprocal(has_tensor_scale() ? scale_ * tensor_scale_ : scale_);
    zero_ = scale_ == 0 ? 0.0F : -0.0F;
    return byte;
  }

  [[nodiscard]] FUSEJIT_DEVICE f32 to_code_range(f32 v) const {
    v = balanced(v);
    const f32 estimate = fma(v, inverse_, zero_);
    if constexpr (!often_ties(C::Steps::grain())) return estimate;

    // Every point halfway between two codes is a multiple of 1/4. So the nearest multiple, moved by 1/8 towards the
    // exact quotient, rounds as that quotient does. The remainder's sign is exact, as its first product is.
    constexpr f32 kRoundsToQuarters = 0x1.8p21F;
    const f32 nearest = (estimate + kRoundsToQuarters) - kRoundsToQuarters;
    const f32 remainder = has_tensor_scale() ? fma(-nearest * scale_, tensor_scale_, v) : fma(-nearest, scale_, v);
    const f32 side = arch::saturate(fma(remainder, inverse_ * 0x1p64F, 0.5F));  // 0, 1/2 or 1
    return copysignf(fma(side, 0.25F, nearest - 0.125F), estimate);
  }

 private:
  [[nodiscard]] FUSEJIT_DEVICE f32 balanced(f32 value) const { return has_tensor_scale() ? value * balance_ : value; }

  f32 balance_;
  f32 tensor_scale_;  // times the balance
  f32 inverse_tensor_scale_;
  f32 scale_;
  f32 inverse_;  // of both scales, or zero
  f32 zero_;     // adding it keeps the sign of a zero, unless the block's scale is zero
};

// `Layout` is one of those in scales.cuh.
template <class C, class Format, class Layout>
class QuantizeBlocks : public PackStep {
 public:
  static constexpr Roles tensors() { return role_set(Role::y_unquantized, Role::static_scale, Role::scale); }

  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): that is how a step replaces it
  FUSEJIT_DEVICE void start(const Arguments& args) {
    format_.start(args);
    Layout::clear_padding(args, matrix_of<C, Role::scale>(args).begin);
  }

  FUSEJIT_DEVICE Outputs<C> apply(const auto& at, const auto& in) {
    Outputs<C> values = evaluated<C>(in);
    store_unquantized(at, values);

    f32 amax = 0;
#pragma unroll
    for (int i = 0; i < C::kPack; ++i) amax = arch::larger_magnitude(amax, static_cast<f32>(values.items[i]));
    // Every schedule puts a block's packs in adjacent lanes.
#pragma unroll
    for (int mask = 1; mask < Format::block() / C::kPack; mask *= 2) {
      amax = arch::larger_magnitude(amax, from_partner(amax, mask));
    }

    const u32 byte = format_.scale_to(amax);
    const auto column = static_cast<u32>(at.place.column);
    if (at.place.count > 0 && column % Format::block() == 0) {
      const i64 index = Layout::index(at.args, at.place.row.number, column / Format::block());
      arch::store<1>(matrix_of<C, Role::scale>(at.args).begin + index, &byte);
    }
#pragma unroll
    for (int i = 0; i < C::kPack; ++i) values.items[i] = format_.to_code_range(static_cast<f32>(values.items[i]));
    return values;
  }

 private:
  Format format_;
};

}  // namespace fusejit::kernels
