// From h to the unrounded result: normalize, affine, modulate, activate, gate and the user's epilogue.
#pragma once

#include <fusejit/stages/activate.cuh>
#include <fusejit/stages/normalize.cuh>

namespace fusejit::kernels {

template <class C>
struct Parameters {
  Load<C, Role::weight> weight;
  Load<C, Role::bias> bias;
  Load<C, Role::mod_scale> mod_scale;
  Load<C, Role::mod_shift> mod_shift;

  Parameters() = default;
  FUSEJIT_DEVICE Parameters(const Arguments& args, const Place<C>& place)
      : weight(args, place), bias(args, place), mod_scale(args, place), mod_shift(args, place) {}
};

// Equal runs of the pack's elements take the normalizers in turn.
template <class C, int Runs>
FUSEJIT_DEVICE Outputs<C> transform(const Arguments& args, const Held<C>& held, const Parameters<C>& parameters,
                                    const Array<Normalizer<C>, Runs>& normalizers) {
  using R = Real<C>;
  const auto weight = parameters.weight.values();
  const auto bias = parameters.bias.values();
  const auto mod_scale = parameters.mod_scale.values();
  const auto mod_shift = parameters.mod_shift.values();

  const auto modulated = [&](int i) {
    const Normalizer<C>& normalizer = normalizers.items[Runs == 1 ? 0 : i % C::kPack * Runs / C::kPack];
    R v = normalizer.centered(held[i]);
    // Factors are multiplied first, so that a run with one weight pays for that once.
    R factor = C::kNorm == Norm::none ? 1 : normalizer.factor;
    if constexpr (C::kRoundBeforeWeight) {
      v = round_through<typename C::X>(v * factor);
      factor = 1;
    }
    if constexpr (Has<C, Role::weight>) factor *= scalars<C>(args).weight_offset + weight[i];
    if constexpr (Has<C, Role::bias>) {
      v = fma(v, factor, bias[i]);
    } else {
      v *= factor;
    }
    if constexpr (Has<C, Role::mod_scale>) v = fma(v, mod_scale[i], v);
    if constexpr (Has<C, Role::mod_shift>) v += mod_shift[i];
    return v;
  };

  Outputs<C> results;
#pragma unroll
  for (int i = 0; i < C::kPack; ++i) {
    R v = activate<C::kActivation>(modulated(i));
    if constexpr (C::kGated) v *= modulated(C::kPack + i);
    results[i] = C::epilogue(v, scalars<C>(args).epilogue.items);
  }
  return results;
}

template <class C>
FUSEJIT_DEVICE Outputs<C> transform(const Arguments& args, const Held<C>& held, const Parameters<C>& parameters,
                                    const Normalizer<C>& normalizer = {}) {
  return transform<C, 1>(args, held, parameters, {normalizer});
}

}  // namespace fusejit::kernels
