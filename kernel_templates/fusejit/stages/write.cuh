// The last stage: round or quantize, and store.
#pragma once

#include <fusejit/stages/statistics.cuh>

namespace fusejit::kernels {

// a / b from an approximate 1 / b, corrected by the remainder. An exact quotient comes out exact.
template <class R>
FUSEJIT_DEVICE R quotient(R a, R b, R inverse_b) {
  const R estimate = a * inverse_b;
  const R corrected = fma(fma(-estimate, b, a), inverse_b, estimate);
  // NOLINTNEXTLINE(misc-redundant-expression): it tests for NaN
  return corrected == corrected ? corrected : estimate;  // infinities leave no remainder
}

// a / b rounded to odd, so that rounding it again to a code gives what the exact quotient would.
template <class R>
FUSEJIT_DEVICE R quotient_to_odd(R a, R b, R inverse_b) {
  const R nearest = quotient(a, b, inverse_b);
  const R excess = fma(nearest, b, -a) * a;  // positive when `nearest` is too far from zero
  const auto bits = arch::bits_of(nearest);
  return excess > 0 || excess < 0 ? arch::from_bits((excess > 0 ? bits - 1 : bits) | 1) : nearest;
}

// The power of two that brings `value` near 1: to between 2^-22 and 4, unless it is zero or not finite.
FUSEJIT_DEVICE f32 balancing_power(f32 value) {
  constexpr u32 kExponentBits = 0x7f800000U;
  constexpr u32 kTopExponent = 253U << 23;  // that of 2^126, whose inverse is the smallest normal number
  return arch::from_bits(kTopExponent + (1U << 23) - lesser(arch::bits_of(value) & kExponentBits, kTopExponent));
}

template <class C>
class Writer {
  using R = Real<C>;
  using Y = typename C::Y;

  static constexpr R kLimit = kSame<Y, int8> ? 127 : (kSame<Y, fp8_e4m3> ? 448 : 57344);
  static constexpr bool kByMultiplier = C::kQuant == Quant::fixed && !Has<C, Role::static_scale>;
  static constexpr bool kLinear = C::kActivation == Activation::none || C::kActivation == Activation::relu;
  static constexpr bool kAffine =
      (C::kTensors & role_set(Role::weight, Role::bias, Role::mod_scale, Role::mod_shift)) != 0;
  // Inputs that reach the store almost unchanged have few bits, and often fall halfway between two codes.
  static constexpr bool kOftenTies = kLinear && (C::kNorm == Norm::none || (C::kRoundBeforeWeight && !kAffine));
  // So do those that are only scaled, as by a norm without weights: a dynamic scale undoes that. No arithmetic
  // in f32 can tell on which side they lie, so the scale is raised by a few last places to put them below.
  static constexpr bool kAvoidsTies = kLinear && !kAffine && !kOftenTies && C::kNorm != Norm::layer &&
                                      sizeof(typename C::X) == 2 && !C::kPowerOfTwoScale;

 public:
  // Reads device memory, so it comes after enter_stream_order().
  FUSEJIT_DEVICE explicit Writer(const Arguments& args) : args_(args) {
    if constexpr (Has<C, Role::static_scale>) {
      // The caller's scale may be subnormal, or have a subnormal inverse, and reciprocal() flushes both to zero.
      // Multiplying the scale and the values by one power of two changes no quotient.
      const R scale = device_scalar<Role::static_scale>();
      balance_ = balancing_power(static_cast<f32>(scale));
      use_scale(scale * balance_);
    }
    if constexpr (Has<C, Role::amax_limit>) amax_limit_ = device_scalar<Role::amax_limit>();
  }

  // Sets the scale of the packs that follow. Exactly one thread `reports` it.
  FUSEJIT_DEVICE void scale_to(Peak<R> peak, const Row<C>& row, i64 group, bool reports) {
    R amax = kAvoidsTies ? peak.amax * R{1 + 0x1p-20} : peak.amax;
    if constexpr (Has<C, Role::amax_limit>) amax = fmin(amax, amax_limit_);
    amax = fmax(amax, static_cast<R>(1e-10));
    auto scale = static_cast<float>(quotient(amax, kLimit, 1 / kLimit));
    if constexpr (C::kPowerOfTwoScale) scale = arch::from_bits((arch::bits_of(scale) + 0x7fffffU) & 0x7f800000U);
    use_scale(scale);
    if (reports) {
      store_item<C, Role::scale, f32>(args_, row.number * args_.scale_row_stride + group * args_.scale_group_stride,
                                      scale);
    }
  }

  // The whole warp calls this together. The packs of a quantization group lie in adjacent lanes.
  FUSEJIT_DEVICE void write(const Place<C>& place, Outputs<C> values) {
    if constexpr (Has<C, Role::y_unquantized>) {
      store<C, Role::y_unquantized>(args_, place, narrow<typename C::X, C::kPack>(values.items));
    }
    if constexpr (C::kQuant == Quant::per_group) {
      const auto column = static_cast<u32>(place.column);
      scale_to(peak_of<C>(values, place).across(C::kQuantGroup / C::kPack), place.row, column / C::kQuantGroup,
               place.count > 0 && column % C::kQuantGroup == 0);
    }
    if constexpr (C::kQuant != Quant::none) {
#pragma unroll
      for (int i = 0; i < C::kPack; ++i) values[i] = to_code_range(values[i]);
    }
    store<C, Role::y>(args_, place, narrow<Y, C::kPack>(values.items));
  }

 private:
  template <Role Source>
  [[nodiscard]] FUSEJIT_DEVICE R device_scalar() const {
    return element(load_aligned<f32, 1>(vector<Source>(args_)), 0);
  }

  FUSEJIT_DEVICE void use_scale(R scale) {
    scale_ = scale;
    inverse_scale_ = arch::reciprocal(scale);
  }

  [[nodiscard]] FUSEJIT_DEVICE R to_code_range(R v) const {
    if constexpr (kByMultiplier) {
      v *= scalars<C>(args_).multiplier;
    } else {
      if constexpr (Has<C, Role::static_scale>) v *= balance_;
      v = kOftenTies ? quotient_to_odd(v, scale_, inverse_scale_) : v * inverse_scale_;
    }
    // int8 bounds are integers, so clipping and rounding commute. The fp8 conversions saturate by themselves.
    if constexpr (C::kQuant == Quant::fixed) {
      v = arch::clamp(v, scalars<C>(args_).min, scalars<C>(args_).max);
    } else if constexpr (kSame<Y, int8>) {
      v = arch::clamp(v, -kLimit, kLimit);
    }
    if constexpr (C::kRoundAway) return round(v);
    return kSame<Y, int8> && kSame<R, f64> ? rint(v) : v;
  }

  const Arguments& args_;
  R scale_ = 1;
  R inverse_scale_ = 1;
  R balance_ = 1;
  R amax_limit_ = 0;
};

}  // namespace fusejit::kernels
