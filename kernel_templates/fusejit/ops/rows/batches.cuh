// The passes where h goes through registers. The first `held_trips` stay in shared memory, and the others are read from
// global memory again.
#pragma once

#include <fusejit/ops/rows/slots.cuh>

namespace fusejit::kernels {

template <class C>
using FirstStreams = Streams<C, role_set(Role::x) | C::Steps::First::tensors()>;

template <class C, class Locate>
class Batches {
 public:
  FUSEJIT_DEVICE Batches(const Arguments& args, const Locate& locate) : args_(args), locate_(locate) {}

  template <class Part, int Runs>
  [[nodiscard]] FUSEJIT_DEVICE Array<Part, Runs> first_pass() const {
    Array<Part, Runs> mine{};
#pragma unroll 1
    for (int first = 0; first < args_.team.trips; first += C::kPacks) {
      const Places places = places_from(first);
      FirstStreams<C> streams[C::kPacks];
      Held<C> held[C::kPacks];
#pragma unroll
      for (int k = 0; !C::kPackByPack && k < C::kPacks; ++k) streams[k] = {args_, places[k]};
#pragma unroll
      for (int k = 0; k < C::kPacks; ++k) {
        if constexpr (C::kPackByPack) streams[k] = {args_, places[k]};
        held[k] = make_h(args_, places[k], streams[k], FirstParameters<C>(args_, places[k]));
        if (first + k < args_.team.held_trips) held_slot<C>(args_, first + k) = held[k];
      }
      if (places[0].count > 0) keep_centered<C>(mine, first);
      continue_with(mine, parts_of(mine, held, places.items));
    }
    return mine;
  }

  FUSEJIT_DEVICE void middle_pass(const auto& load, const auto& visit) const {
#pragma unroll 1
    for (int first = 0; first < args_.team.trips; first += C::kPacks) revisit(first, load, visit);
  }

  // Goes backwards, since what was read last and not kept is the most likely to be in L2 still.
  FUSEJIT_DEVICE void last_pass(const auto& load, const auto& visit) const {
    const int batches = (args_.team.trips + C::kPacks - 1) / C::kPacks;
#pragma unroll 1
    for (int first = (batches - 1) * C::kPacks; first >= 0; first -= C::kPacks) revisit(first, load, visit);
  }

 private:
  using Places = Array<Place<C>, C::kPacks>;

  FUSEJIT_DEVICE void revisit(int first, const auto& load, const auto& visit) const {
    const Places places = places_from(first);
    Held<C> held[C::kPacks];
    // The second of two launches finds shared memory empty.
    if (args_.team.phase == Phase::both && (C::kResident || first < args_.team.held_trips)) {
      // A trip past the last reads the last again, which saves a branch. It has no pack, so its values go unused.
#pragma unroll
      for (int k = 0; k < C::kPacks; ++k) held[k] = held_slot<C>(args_, lesser(first + k, args_.team.held_trips - 1));
    } else {
#pragma unroll
      for (int k = 0; k < C::kPacks; ++k) held[k] = make_h_again(places[k]);
    }
    Array<decltype(load(places[0])), C::kPacks> parameters;
#pragma unroll
    for (int k = 0; C::kEager && k < C::kPacks; ++k) parameters[k] = load(places[k]);
#pragma unroll
    for (int k = 0; k < C::kPacks; ++k) {
      if (first + k >= args_.team.trips) break;
      if constexpr (!C::kEager) parameters[k] = load(places[k]);
      visit(places[k], parameters[k], held[k]);
    }
  }

  [[nodiscard]] FUSEJIT_DEVICE Places places_from(int first) const {
    Places places;
#pragma unroll
    for (int k = 0; k < C::kPacks; ++k) places[k] = locate_(first + k);
    return places;
  }

  // After the first pass and a barrier. Reads residual_out if the op has one, since that output may have replaced the
  // residual.
  [[nodiscard]] FUSEJIT_DEVICE Held<C> make_h_again(const Place<C>& place) const {
    if constexpr (Among<Role::residual_out, C::kTensors & C::Steps::First::tensors()>) {
      return Loads<C, RoleList<Role::residual_out>>(args_, place).pending;
    } else {
      return make_h(args_, place, FirstStreams<C>(args_, place), FirstParameters<C>(args_, place));
    }
  }

  const Arguments& args_;
  const Locate& locate_;
};

}  // namespace fusejit::kernels
