// A block's passes over its slice of a unit that is too large for registers. The first makes h and reduces it, and
// later ones take h through the other stages.
//
// The block moves through its slice in trips, in each of which a thread takes one pack, at `locate(trip)`. A batch
// is kPacks trips, whose loads are in flight together. A thread's packs that exist come first, and there are
// `locate.own_trips()` of them. Shared memory has a slot for the h of each of `held_trips`, which are all the trips or
// whole batches. ring.cuh and batches.cuh are the two ways to fill them.
#pragma once

#include <fusejit/ops/rows/batches.cuh>
#include <fusejit/ops/rows/ring.cuh>

namespace fusejit::kernels {

// Of a norm's stage: its results are as precise as the arithmetic, so the last bits of the mean show in them.
template <class S>
concept NeedsFineMean = requires(typename S::Result result) { result.mean_remainder; };

// Prefetches the block's first unit while it waits to enter stream order.
template <class C, class Locate>
FUSEJIT_DEVICE void enter_with_prefetch(const Arguments& args, const Locate& locate) {
  arch::prefetch_parameters(static_cast<const Passed<C>&>(args));
  if (starts_early(args) && args.team.phase != Phase::apply) {
#pragma unroll 1
    for (int trip = 0; trip < args.team.prefetched_trips; ++trip) {
      prefetch_packs<kStreamRoles>(args, locate(trip));
    }
  }
  enter_stream_order(args);
}

template <class C, class Locate>
using Passes = Choose<C::kHasRing, Ring<C, Locate>, Batches<C, Locate>>;

// Comes before the first unit's first pass.
template <class C, class Locate>
FUSEJIT_DEVICE void request_first_unit([[maybe_unused]] const Arguments& args, [[maybe_unused]] const Locate& locate) {
  if constexpr (C::kHasRing) Ring<C, Locate>(args, locate).fill();
}

// Makes h, keeps what fits, and returns the thread's part of the reduction for each of a pack's equal runs.
template <class C, class Part, int Runs, class Locate>
FUSEJIT_DEVICE Array<Part, Runs> first_pass(const Arguments& args, const Locate& locate) {
  return Passes<C, Locate>(args, locate).template first_pass<Part, Runs>();
}

// Shows each pack to `visit(place, parameters, h)` again, trip by trip. `load(place)` gives the parameters.
template <class C, class Locate>
FUSEJIT_DEVICE void middle_pass(const Arguments& args, const Locate& locate, const auto& load, const auto& visit) {
  Passes<C, Locate>(args, locate).middle_pass(load, visit);
}

// The same in any order. If there is `more`, a ring meanwhile fills with the `next` unit.
template <class C, class Locate>
FUSEJIT_DEVICE void last_pass(const Arguments& args, const Locate& locate, [[maybe_unused]] const Locate& next,
                              [[maybe_unused]] bool more, const auto& load, const auto& visit) {
  if constexpr (C::kHasRing) {
    Ring<C, Locate>(args, locate).last_pass(next, more ? Ring<C, Locate>(args, next).held() : 0, load, visit);
  } else {
    Batches<C, Locate>(args, locate).last_pass(load, visit);
  }
}

// A block of the tile schedules has many units at once, and leaves room for one reduction of each. So all steps after
// h are one stage, which begins with a norm.
template <class C>
  requires(C::Steps::stages() == 2)
using NormStage = typename C::Steps::Later::First;

template <class C>
using LaterStreams = Streams<C, C::Steps::Later::tensors()>;

// Gives each group to a run of lanes, as `visit(group, real)`. Whole warps must take part in a shuffle, so a warp's
// spare lanes repeat the last group, with `real` false.
template <class Visit>
FUSEJIT_DEVICE void for_each_group(int groups, int lanes_log2, Visit visit) {
  const int at_once = arch::block_threads() >> lanes_log2;
#pragma unroll 1
  for (int first = (arch::thread_index() & -kWarp) >> lanes_log2; first < groups; first += at_once) {
    const int group = first + (lane_index() >> lanes_log2);
    visit(lesser(group, groups - 1), group < groups);
  }
}

}  // namespace fusejit::kernels
