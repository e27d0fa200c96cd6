// What a step is made of. docs/architecture.md walks through adding one.
#pragma once

#include <fusejit/access/load.cuh>

namespace fusejit::kernels {

// How many of a value's bits may still be those of the input. A quantizer needs to know, since values with few bits
// often fall exactly halfway between two codes.
enum class Grain : u8 {
  input,    // no norm has touched it
  rounded,  // a norm's result, rounded to x's dtype
  scaled,   // an input, perhaps times its weight, times a factor that all of its row shares
  fine,     // anything else
};

// Inputs that reach the store almost unchanged have few bits.
constexpr bool often_ties(Grain grain) { return grain == Grain::input || grain == Grain::rounded; }

// A step is a class template over the config. It derives from Step, replaces what it needs of it, and adds
//
//   value(at, in, i)  the step's result for element i of a pack. `in[j]` is the result of the step before for any
//                     element j, and input<Role>(at, j) is a tensor's value there
//
// One that stores its results, or shares them among lanes, derives from PackStep instead, and adds
//
//   apply(at, in)     its results for the whole pack
//
// A step with a reduction gets its result before any of those calls. It comes first in its stage, and also has
//
//   Part                                        one of the types in parts.cuh
//   finish(args, total, count, index, reports)  takes the part that holds all `count` values of unit `index`. Of the
//                                               threads that share the unit, just one has `reports`
struct Step {
  // All that the step may read or write. Those that the op has are loaded for it, if they come in packs.
  static constexpr Roles tensors() { return 0; }

  static constexpr Grain grain(Grain before) { return before; }

  // Runs once in each thread of the grid, as soon as it may reach global memory.
  FUSEJIT_DEVICE static void start(const Arguments& /*args*/) {}
};

// A step that has apply() in place of value().
struct PackStep : Step {
  struct Nothing {};  // what a store gives
};

// Where a step is at work.
template <class C, class Given>
struct Context {
  const Arguments& args;
  const Place<C>& place;
  const Given& inputs;
};

template <Role R, class C, class Given>
FUSEJIT_DEVICE Real<C> input(const Context<C, Given>& at, int i) {
  return static_cast<const Input<C, R>&>(at.inputs).values[i];
}

// The results of a step, in registers.
template <class C, class In>
FUSEJIT_DEVICE Outputs<C> evaluated(const In& in) {
  Outputs<C> values;
#pragma unroll
  for (int i = 0; i < C::kPack; ++i) values.items[i] = in[i];
  return values;
}

template <class C>
FUSEJIT_DEVICE const Outputs<C>& evaluated(const Outputs<C>& in) {
  return in;  // NOLINT(bugprone-return-const-ref-from-parameter): callers use it at once, and a copy slows the compile
}

// What every quantizer does first.
template <class C, class Given>
FUSEJIT_DEVICE void store_unquantized([[maybe_unused]] const Context<C, Given>& at,
                                      [[maybe_unused]] const Outputs<C>& values) {
  if constexpr (Has<C, Role::y_unquantized>) {
    store<C, Role::y_unquantized>(at.args, at.place, narrow<TypeOf<C, Role::y_unquantized>, C::kPack>(values.items));
  }
}

// A value with a multiplication still to do. The step after may first multiply the factor by its own, which a run
// of elements with one weight then pays for only once.
template <class R>
struct Product {
  R value;
  R factor = 1;

  FUSEJIT_DEVICE operator R() const { return value * factor; }
};

}  // namespace fusejit::kernels
