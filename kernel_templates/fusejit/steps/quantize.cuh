// Brings v into the range of y's codes, by a scale that is given or that it finds. The store then rounds it.
#pragma once

#include <fusejit/access/scales.cuh>
#include <fusejit/quotient.cuh>
#include <fusejit/reduce.cuh>
#include <fusejit/steps/step.cuh>

namespace fusejit::kernels {

enum class Ties : u8 { even, away };
enum class Scales : u8 { any, powers_of_two };

// `Group` is the number of values that share a scale, where the span is a group. `Layout` is one of those in
// scales.cuh.
template <class C, ScaleSpan Span, int Group, Scales Allowed, Ties Rule, class Layout = StridedScales>
class Quantize : public PackStep {
  using R = Real<C>;
  using Y = TypeOf<C, Role::y>;

  static constexpr R limit() { return format_of(Y{}).limit; }
  static constexpr bool is_integer() { return format_of(Y{}).coding == Coding::integer_code; }

  // Inputs that are only scaled, as by an RMS norm, often fall halfway between two codes too: a dynamic
  // scale undoes that. No arithmetic in f32 can tell on which side they lie, so the scale is raised by a few last
  // places to put them below.
  static constexpr bool avoids_ties() {
    return C::Steps::grain() == Grain::scaled && sizeof(TypeOf<C, Role::x>) == 2 && Allowed == Scales::any;
  }

 public:
  static constexpr Roles tensors() {
    return role_set(Role::y_unquantized, Role::static_scale, Role::amax_limit, Role::scale);
  }

  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): that is how a step replaces it
  FUSEJIT_DEVICE void start(const Arguments& args) {
    if constexpr (Has<C, Role::static_scale>) {
      // The caller's scale may be subnormal, or have a subnormal inverse, and reciprocal() flushes both to zero.
      // Multiplying the scale and the values by one power of two changes no quotient.
      const R scale = load_item<C, Role::static_scale>(args);
      balance_ = balancing_power(static_cast<f32>(scale));
      use_scale(scale * balance_);
    }
    if constexpr (Has<C, Role::amax_limit>) amax_limit_ = load_item<C, Role::amax_limit>(args);
    if constexpr (Has<C, Role::scale>) Layout::clear_padding(args, matrix_of<C, Role::scale>(args).begin);
  }

  FUSEJIT_DEVICE Outputs<C> apply(const auto& at, const auto& in) {
    Outputs<C> values = evaluated<C>(in);
    store_unquantized(at, values);
    if constexpr (Span == ScaleSpan::group) {
      // Every schedule puts a group's packs in adjacent lanes, so its peak needs no pass of its own.
      const auto column = static_cast<u32>(at.place.column);
      scale_to(at.args, across(peak_of<C>(values, at.place), Group / C::kPack), at.place.row.number, column / Group,
               at.place.count > 0 && column % Group == 0);
    }
#pragma unroll
    for (int i = 0; i < C::kPack; ++i) values.items[i] = to_code_range(at.args, values.items[i]);
    return values;
  }

 protected:
  FUSEJIT_DEVICE void scale_to(const Arguments& args, Peak<R> peak, i64 row, i64 group, bool reports) {
    constexpr R kLimit = limit();
    R amax = peak.amax;
    if constexpr (avoids_ties()) amax *= R{1 + 0x1p-20};
    // Both bounds keep a NaN in amax, which fmax() and fmin() would drop.
    constexpr auto kFloor = static_cast<R>(1e-10);
    amax = arch::larger_magnitude(kFloor, amax);
    if constexpr (Has<C, Role::amax_limit>) amax = lesser(amax, greater(amax_limit_, kFloor));
    auto scale = static_cast<float>(quotient(amax, kLimit, 1 / kLimit));
    if constexpr (Allowed == Scales::powers_of_two) {
      // A NaN's bits round up to those of zero, so the larger of the two is the NaN.
      scale = arch::larger_magnitude(arch::from_bits((arch::bits_of(scale) + 0x7fffffU) & 0x7f800000U), scale);
    }
    use_scale(scale);
    if (!reports) return;
    if constexpr (Same<TypeOf<C, Role::scale>, f32>) {
      store_item<C, Role::scale>(args, Layout::index(args, row, group), scale);
    } else {
      const u32 exponent = arch::bits_of(scale) >> 23;
      arch::store<1>(matrix_of<C, Role::scale>(args).begin + Layout::index(args, row, group), &exponent);
    }
  }

 private:
  FUSEJIT_DEVICE void use_scale(R scale) {
    scale_ = scale;
    inverse_scale_ = arch::reciprocal(scale);
  }

  [[nodiscard]] FUSEJIT_DEVICE R to_code_range(const Arguments& args, R v) const {
    if constexpr (Span == ScaleSpan::tensor && !Has<C, Role::static_scale>) {
      v *= scalars<C>(args).multiplier;
    } else {
      if constexpr (Has<C, Role::static_scale>) v *= balance_;
      if constexpr (often_ties(C::Steps::grain())) {
        v = quotient_to_odd(v, scale_, inverse_scale_);
      } else {
        v *= inverse_scale_;
      }
    }
    // An integer's bounds are whole, so clipping and rounding commute. The fp8 conversions saturate by themselves.
    if constexpr (Span == ScaleSpan::tensor) {
      v = arch::clamp(v, scalars<C>(args).min, scalars<C>(args).max);
    } else if constexpr (is_integer()) {
      constexpr R kLimit = limit();
      v = arch::clamp(v, -kLimit, kLimit);
    }
    if constexpr (Rule == Ties::away) return round(v);
    if constexpr (is_integer() && Same<R, f64>) return rint(v);  // the store goes through f32
    return v;
  }

  // Each is set before it is used. Initializers would slow the compile.
  R scale_;
  R inverse_scale_;
  R balance_;
  R amax_limit_;
};

// The scale of a whole row takes a reduction.
template <class C, Scales Allowed, Ties Rule>
struct QuantizeRow : Quantize<C, ScaleSpan::row, 0, Allowed, Rule> {
  using Part = Peak<Real<C>>;

  FUSEJIT_DEVICE void finish(const Arguments& args, Part total, i64 /*count*/, i64 row, bool reports) {
    this->scale_to(args, total, row, 0, reports);
  }
};

}  // namespace fusejit::kernels
