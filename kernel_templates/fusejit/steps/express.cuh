// v = the expression `before` or `after`. `Code` is a struct that the host renders from one: see planning/code.hpp.
#pragma once

#include <fusejit/expression/functions.cuh>
#include <fusejit/reduce.cuh>

namespace fusejit::kernels {

// What a row's scale may be computed from.
template <class C>
struct RowTerms {
  const Arguments& args;
  Real<C> peak;

  [[nodiscard]] FUSEJIT_DEVICE u64 number(int slot) const { return static_cast<const Passed<C>&>(args).numbers[slot]; }
  [[nodiscard]] FUSEJIT_DEVICE Lanes<Real<C>, 1> amax() const { return {{peak}}; }
};

// What an expression reads, for `Count` values.
template <class C, int Count, class Given, class In>
struct PackTerms : RowTerms<C> {
  const Given& inputs;
  const In& in;

  [[nodiscard]] FUSEJIT_DEVICE Lanes<Real<C>, Count> value() const {
    Lanes<Real<C>, Count> lanes;
#pragma unroll
    for (int i = 0; i < Count; ++i) lanes.items[i] = in[i];
    return lanes;
  }

  template <Role R>
  [[nodiscard]] FUSEJIT_DEVICE auto tensor() const {
    const auto& values = static_cast<const Input<C, R>&>(inputs).values;
    constexpr int kCount = OneValue<C, R> && !SpansChannels<C, R> ? 1 : Count;
    Lanes<Wide<TypeOf<C, R>>, kCount> lanes;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if constexpr (SpansChannels<C, R>) {
        lanes.items[i] = values[i];
      } else {
        lanes.items[i] = widened(values.halves[i / C::kPack], i % C::kPack);
      }
    }
    return lanes;
  }
};

template <class Code, int Count, class C, class Given, class In>
FUSEJIT_DEVICE Array<Real<C>, Count> expressed(const Context<C, Given>& at, const In& in, Real<C> peak = 0) {
  const auto lanes = Code::of(PackTerms<C, Count, Given, In>{{at.args, peak}, at.inputs, in});
  Array<Real<C>, Count> results;
#pragma unroll
  for (int i = 0; i < Count; ++i) results[i] = static_cast<Real<C>>(lanes[i]);
  return results;
}

// Before the gate of a gated op, it takes two packs.
template <class C, class Code, int Packs>
struct Express : PackStep {
  static constexpr Roles tensors() { return Code::tensors(); }

  FUSEJIT_DEVICE static auto apply(const auto& at, const auto& in) { return expressed<Code, Packs * C::kPack>(at, in); }
};

// The part of `after` that follows its amax(), whose argument the step before has computed.
template <class C, class Code>
struct ExpressWithPeak : PackStep {
  using Part = Peak<Real<C>>;

  static constexpr Roles tensors() { return Code::tensors() | role_set(Role::scale); }

  FUSEJIT_DEVICE void finish(const Arguments& args, Part total, i64 /*count*/, i64 row, bool reports) {
    peak = total.amax;
    if (reports) store_item<C, Role::scale>(args, row, C::Scale::of(RowTerms<C>{args, peak})[0]);
  }

  [[nodiscard]] FUSEJIT_DEVICE Outputs<C> apply(const auto& at, const auto& in) const {
    return expressed<Code, C::kPack>(at, in, peak);
  }

  Real<C> peak;
};

}  // namespace fusejit::kernels
