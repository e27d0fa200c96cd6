// The first stage: h = x_gate * (x + input_bias) + residual_alpha * residual.
#pragma once

#include <fusejit/stages/load.cuh>

namespace fusejit::kernels {

// h as a schedule keeps it between passes, in the narrowest type that loses nothing.
template <class C>
using Held = Values<C, typename C::Held>;

// The inputs that come from device memory, which a schedule loads as early as it can.
template <class C>
struct Streams {
  Load<C, Role::x> x;
  Load<C, Role::residual> residual;

  Streams() = default;
  FUSEJIT_DEVICE Streams(const Arguments& args, const Place<C>& place) : x(args, place), residual(args, place) {}
};

// The inputs that many rows share, which mostly come from a cache.
template <class C>
struct Addends {
  Load<C, Role::input_bias> input_bias;
  Load<C, Role::x_gate> x_gate;

  Addends() = default;
  FUSEJIT_DEVICE Addends(const Arguments& args, const Place<C>& place) : input_bias(args, place), x_gate(args, place) {}
};

template <class C>
FUSEJIT_DEVICE Held<C> add(const Arguments& args, const Streams<C>& streams, const Addends<C>& addends) {
  if constexpr (Has<C, Role::input_bias> || Has<C, Role::x_gate> || Has<C, Role::residual>) {
    const auto x = streams.x.values();
    const auto input_bias = addends.input_bias.values();
    const auto x_gate = addends.x_gate.values();
    const auto residual = streams.residual.values();
    Real<C> sums[C::kPack * kHalves<C>];
#pragma unroll
    for (int i = 0; i < C::kPack * kHalves<C>; ++i) {
      Real<C> h = x[i];
      if constexpr (Has<C, Role::input_bias>) h += input_bias[i];
      if constexpr (Has<C, Role::x_gate>) h *= x_gate[i];
      if constexpr (Has<C, Role::residual>) h = fma(scalars<C>(args).residual_alpha, residual[i], h);
      sums[i] = h;
    }
    Held<C> held{{narrow<typename C::Held, C::kPack>(sums)}};
    if constexpr (C::kGated) held.halves[1] = narrow<typename C::Held, C::kPack>(sums + C::kPack);
    return held;
  } else {
    return streams.x.values();
  }
}

template <class C>
FUSEJIT_DEVICE void store_residual(const Arguments& args, const Place<C>& place, const Held<C>& held) {
  if constexpr (Has<C, Role::residual_out>) {
    store<C, Role::residual_out>(args, place, held.halves[0]);
    if constexpr (C::kGated) store<C, Role::residual_out>(args, place, held.halves[1], 1);
  }
}

// h once more, after store_residual() and a barrier. It comes from residual_out where there is one,
// since that may have replaced the residual.
template <class C>
FUSEJIT_DEVICE Held<C> load_again(const Arguments& args, const Place<C>& place) {
  if constexpr (Has<C, Role::residual_out>) {
    return Load<C, Role::residual_out>(args, place).values();
  } else {
    return add<C>(args, Streams<C>(args, place), Addends<C>(args, place));
  }
}

}  // namespace fusejit::kernels
