// An op's list of steps, as the schedules walk it. The host cuts the list into stages:
//
//   Pipeline<Stage<Residual, Hold>, Stage<Normalize, Affine>, Stage<Quantize, Store>>
//
// A pack goes through a stage without waiting for any other pack. The first stage turns x into h, which a schedule
// can hold or compute again. It keeps no state, and is empty if h is x. Each later stage may begin with a reduction
// over the results of the one before.
#pragma once

#include <fusejit/steps/step.cuh>

namespace fusejit::kernels {

template <class S>
concept TakesPacks = __is_base_of(PackStep, S);

// Of a step, or of the stage that begins with it.
template <class S>
concept Reduces = requires { typename S::Part; };

// A step's results, computed as they are read. A run of such steps is then one loop over the pack. It holds only
// references: beside an array, they would stay in memory until that loop is unrolled, and give slower code.
template <class S, class At, class In>
struct Computed {
  const S& step;
  const At& at;
  const In& in;

  FUSEJIT_DEVICE auto operator[](int i) const { return step.value(at, in, i); }
};

// A schedule loads inputs in two sets, here the op's among `Tensors`. Streams are full-size and come from device
// memory, so it asks for them as early as it can. Parameters mostly come from a cache.
template <class C, Roles Tensors>
using StreamList = ListOf<C::kTensors & Tensors & kStreamRoles & ~(kShrunk<C>& kOperandRoles)>;

template <class C, Roles Tensors>
using ParameterList =
    ListOf<C::kTensors & Tensors&(kChannelRoles | kBroadcastRoles | kAngleRoles | (kShrunk<C> & kOperandRoles))>;

// It has the members of its steps, and so the Part and the finish() of its reduction.
template <class... Steps>
struct Stage : Steps... {
  static constexpr bool is_empty() { return sizeof...(Steps) == 0; }
  static constexpr Roles tensors() { return (Roles{0} | ... | Steps::tensors()); }

  static constexpr Grain grain(Grain grain) {
    ((grain = Steps::grain(grain)), ...);
    return grain;
  }

  // It may read global memory, so it comes after enter_stream_order().
  FUSEJIT_DEVICE void start([[maybe_unused]] const Arguments& args) { (Steps::start(args), ...); }

  // Takes a pack through the stage, whose inputs are among the two sets of loads. The whole warp calls this together.
  template <class C>
  FUSEJIT_DEVICE auto apply(const Arguments& args, const Place<C>& place, const auto& streams, const auto& parameters,
                            const auto& in) {
    if constexpr (is_empty()) {
      return evaluated<C>(in);
    } else {
      const auto inputs = await<C>(StreamList<C, tensors()>{}, streams, ParameterList<C, tensors()>{}, parameters);
      return through<Steps...>(Context<C, decltype(inputs)>{args, place, inputs}, in);
    }
  }

 private:
  // Computed results refer to those of the step before, so they are evaluated while those still exist.
  template <class First, class... Later, class C, class Given, class In>
  FUSEJIT_DEVICE auto through(const Context<C, Given>& at, const In& in) {
    static_assert(!(Reduces<Later> || ...), "a reduction begins a stage");
    if constexpr (sizeof...(Later) == 0 && TakesPacks<First>) {
      return First::apply(at, in);
    } else if constexpr (sizeof...(Later) == 0) {
      return evaluated<C>(Computed<First, Context<C, Given>, In>{*this, at, in});
    } else if constexpr (TakesPacks<First>) {
      return through<Later...>(at, First::apply(at, in));
    } else {
      return through<Later...>(at, Computed<First, Context<C, Given>, In>{*this, at, in});
    }
  }
};

template <class... Stages>
struct Pipeline {
  static constexpr int stages() { return 0; }
  static constexpr Roles tensors(int /*count*/) { return 0; }
  static constexpr Grain grain(Grain before) { return before; }
};

template <class FirstStage, class... LaterStages>
struct Pipeline<FirstStage, LaterStages...> {
  using First = FirstStage;
  using Later = Pipeline<LaterStages...>;

  static constexpr int stages() { return 1 + sizeof...(LaterStages); }
  static constexpr int reductions() { return (0 + ... + (Reduces<LaterStages> ? 1 : 0)); }
  static constexpr Grain grain(Grain before = Grain::input) { return Later::grain(First::grain(before)); }

  // Those of the first `count` stages.
  static constexpr Roles tensors(int count = stages()) {
    return count > 0 ? First::tensors() | Later::tensors(count - 1) : 0;
  }

  FUSEJIT_DEVICE void start(const Arguments& args) {
    first.start(args);
    if constexpr (stages() > 1) later.start(args);
  }

  // As Stage::apply(), through the first `Count` stages, whose reductions are finished.
  template <int Count>
  FUSEJIT_DEVICE auto apply(const Arguments& args, const auto& place, const auto& streams, const auto& parameters,
                            const auto& in) {
    if constexpr (Count == 1) {
      return first.apply(args, place, streams, parameters, in);
    } else {
      return later.template apply<Count - 1>(args, place, streams, parameters,
                                             first.apply(args, place, streams, parameters, in));
    }
  }

  First first;
  Later later;
};

template <class C, Roles Tensors = C::kTensors>
using Streams = Loads<C, StreamList<C, Tensors>>;

template <class C, Roles Tensors>
using Parameters = Loads<C, ParameterList<C, Tensors>>;

template <class C>
using FirstParameters = Parameters<C, C::Steps::First::tensors()>;

template <class C>
using LaterParameters = Parameters<C, C::Steps::Later::tensors()>;

// Runs the first stage.
template <class C>
FUSEJIT_DEVICE Held<C> make_h(const Arguments& args, const Place<C>& place, const auto& streams,
                              [[maybe_unused]] const FirstParameters<C>& parameters) {
  // Such an input would be ignored, and such an output would keep its old contents.
  static_assert((C::kTensors & ~C::Steps::tensors() & ~role_set(Role::x, Role::row_counts) & ~kCombiningRoles) == 0,
                "the op has a tensor that no step declares");
  static_assert(!Reduces<typename C::Steps::First>);
  const auto& x = static_cast<const Load<C, Role::x>&>(streams).pending;
  if constexpr (C::Steps::First::is_empty()) {
    return x;
  } else {
    const ValuesOf<C, Role::x> values = x;
    return typename C::Steps::First{}.apply(args, place, streams, parameters, values);
  }
}

}  // namespace fusejit::kernels
