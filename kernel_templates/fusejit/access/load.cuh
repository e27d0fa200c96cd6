// The loads of a thread's pack in each input.
#pragma once

#include <fusejit/access/by_channel.cuh>
#include <fusejit/access/combine.cuh>

namespace fusejit::kernels {

// The values of a pack, or of a gated op's two. They are widened where they are read, because a loop and an array
// for each tensor would slow the compile. With N = 1, one element stands for all.
template <class C, class T, int N = C::kPack>
struct Values {
  Pack<T, N> halves[kHalves<C>];

  FUSEJIT_DEVICE Real<C> operator[](int i) const {
    if constexpr (C::kGated) return element(halves[i / C::kPack], i % N);
    return element(halves[0], N == 1 ? 0 : i);
  }
};

// h as a schedule keeps it between passes, in the narrowest type that loses nothing.
template <class C>
using Held = Values<C, typename C::Held>;

// The same before they are shifted into place, which waits for their loads.
template <class C, class T, int N>
struct ShiftedValues {
  ShiftedPack<T, N> halves[kHalves<C>];

  FUSEJIT_DEVICE operator Values<C, T, N>() const {
    if constexpr (C::kGated) {
      return {{halves[0], halves[1]}};
    } else {
      return {{halves[0]}};
    }
  }
};

template <class C, Role R>
using ValuesOf = Choose<SpansChannels<C, R>, Outputs<C>,
                        Values<C, TypeOf<C, R>, OneValue<C, R> ? 1 : (Among<R, kAngleRoles> ? C::kAngles : C::kPack)>>;

// The tensor is loaded by combined_pack().
template <class C, Role R>
concept Combined = R == Role::x && Combines<C>;

// A load in flight. Only using its values waits for it.
template <class C, Role R>
using Pending = Choose<ShiftsLoads<C, R> && !SpansChannels<C, R> && !Combined<C, R>,
                       ShiftedValues<C, TypeOf<C, R>, C::kPack>, ValuesOf<C, R>>;

// Issues a pack's load into `pending`, which is zero. It recurses because even a loop of one turn slows the compile.
template <class C, Role R, int Half = 0>
  requires(!SpansChannels<C, R> && !Among<R, kAngleRoles> && !Combined<C, R>)
FUSEJIT_DEVICE void load(const Arguments& args, const Place<C>& place, Pending<C, R>& pending) {
  using T = TypeOf<C, R>;
  constexpr int kCount = OneValue<C, R> ? 1 : C::kPack;
  if (Half == 0 && place.count == 0) return;
  const char* from = Operand<C, R>::address(args, place, Half);
  if constexpr (C::kStaged && !OneValue<C, R>) {
    pending.halves[Half] = load_elements<T, kCount, Staged<C, R> ? Memory::shared : Memory::global>(
        from, place.count, C::kThreads * Operand<C, R>::column_stride(args));
  } else if constexpr (Direct<C, R>) {
    pending.halves[Half] = load_aligned<T, kCount>(from);
  } else if constexpr (ShiftsLoads<C, R>) {
    pending.halves[Half] = load_shifted<T, kCount>(from, Operand<C, R>::aligned_alike(args, place, Half), place.count);
  } else if constexpr (Alternates<C, R>) {
    pending.halves[Half] = load_elements<T, kCount>(from, place.count, 2);
  } else if constexpr (C::kRagged && Among<R, kChannelRoles>) {
    pending.halves[Half] = load_likely_aligned<T, kCount>(from, place.count);
  } else {
    pending.halves[Half] = load_if_aligned<T, kCount>(from, C::kWhole ? kCount : place.count);
  }
  if constexpr (Half + 1 < kHalves<C> && !OneValue<C, R>) load<C, R, Half + 1>(args, place, pending);
}

// Loads takes this tensor after the others.
template <class C, Role R>
  requires Combined<C, R>
FUSEJIT_DEVICE void load(const Arguments& /*args*/, const Place<C>& /*place*/, Pending<C, R>& /*pending*/) {}

template <class C, Role R>
struct Load {
  Pending<C, R> pending;
};

// A pack's loads from some tensors, issued in the order of the table.
template <class C, class List>
struct Loads;

template <class C, Role... Rs>
struct Loads<C, RoleList<Rs...>> : Load<C, Rs>... {
  Loads() = default;
  FUSEJIT_DEVICE Loads([[maybe_unused]] const Arguments& args, [[maybe_unused]] const Place<C>& place) {
    ((Load<C, Rs>::pending = {}, load<C, Rs>(args, place, Load<C, Rs>::pending)), ...);
    // The sum waits for its rows, so the other loads should be in flight by then.
    if constexpr ((Combined<C, Rs> || ...)) {
      if (place.count != 0) Load<C, Role::x>::pending.halves[0] = combined_pack(args, place);
    }
  }
};

template <class C, Role R>
struct Input {
  ValuesOf<C, R> values;
};

// The values of some tensors, whose loads have arrived.
template <class C, Role... Rs>
struct Inputs : Input<C, Rs>... {};

// Waits for these streams and parameters.
template <class C, Role... Ss, Role... Ps>
FUSEJIT_DEVICE Inputs<C, Ps..., Ss...> await(RoleList<Ss...> /*among*/, [[maybe_unused]] const auto& streams,
                                             RoleList<Ps...> /*among*/, [[maybe_unused]] const auto& parameters) {
  return {{static_cast<const Load<C, Ps>&>(parameters).pending}...,
          {static_cast<const Load<C, Ss>&>(streams).pending}...};
}

// Asks L2 for a pack of each of these tensors that the op has, and neither broadcasts nor combines.
template <Roles Wanted, class C>
FUSEJIT_DEVICE void prefetch_packs(const Arguments& args, const Place<C>& place) {
  constexpr Roles kSet = Wanted & C::kTensors & ~kShrunk<C> & ~(Combines<C> ? role_set(Role::x) : 0);
  if constexpr (kSet != 0) {
    if (place.count > 0) {
      arch::prefetch_to_l2(Operand<C, first_of(kSet)>::address(args, place));
      if constexpr (C::kGated) arch::prefetch_to_l2(Operand<C, first_of(kSet)>::address(args, place, 1));
    }
  }
  if constexpr (rest_of(kSet) != 0) prefetch_packs<rest_of(kSet)>(args, place);
}

}  // namespace fusejit::kernels
