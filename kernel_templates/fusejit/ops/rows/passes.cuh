// A block's passes over its slice of a unit that is too large for registers. The first makes h and reduces it, and
// later ones take h through the other stages.
//
// The block moves through its slice in trips, in each of which a thread takes one pack, at `locate(trip)`. A batch
// is kPacks trips, whose loads are in flight together. A thread's packs that exist come before those that do not.
// The h of the first `held_trips` stays in shared memory, where a thread reads back only what it wrote itself. They
// are all the trips, or whole batches. The others are read from global memory again.
#pragma once

#include <fusejit/pipeline.cuh>
#include <fusejit/reduce.cuh>

namespace fusejit::kernels {

// Of a norm's stage: its results are as precise as the arithmetic, so the last bits of the mean show in them.
template <class S>
concept NeedsFineMean = requires(typename S::Result result) { result.mean_remainder; };

// When h is x, the held trips are copied to shared memory without passing through registers. The whole slice
// is then in flight at once, and the next unit's arrives while this one's results are written.
template <class C>
inline constexpr bool kCopiesHeld = C::kAligned && !C::kGated && !Combines<C> &&
                                    sizeof(typename C::Held) * C::kPack >= 4 && C::Steps::First::is_empty();

template <class C>
FUSEJIT_DEVICE bool is_held(const Arguments& args, int trip) {
  return C::kResident || trip < args.team.held_trips;
}

template <class C>
struct Batch {
  Array<Place<C>, C::kPacks> places;
  Array<Held<C>, C::kPacks> held;
  int trips;  // from this batch's first to the block's last

  template <class Locate>
  FUSEJIT_DEVICE Batch(const Arguments& args, const Locate& locate, int first) : trips(args.team.trips - first) {
#pragma unroll
    for (int k = 0; k < C::kPacks; ++k) places[k] = locate(first + k);
  }
};

template <class C>
FUSEJIT_DEVICE Held<C>& held_slot(const Arguments& args, int trip) {
  auto* slots = reinterpret_cast<Held<C>*>(arch::shared_memory() + args.team.held_offset);
  return slots[trip * arch::block_threads() + arch::thread_index()];
}

// A trip past the last reads the last again, which saves a branch. Such a trip has no pack, so its values go unused.
template <class C>
FUSEJIT_DEVICE void read_held(const Arguments& args, int first, Batch<C>& batch) {
#pragma unroll
  for (int k = 0; k < C::kPacks; ++k) batch.held[k] = held_slot<C>(args, lesser(first + k, args.team.held_trips - 1));
}

// Starts to copy a batch of x into its held slots.
template <class C, class Locate>
FUSEJIT_DEVICE void request_batch(const Arguments& args, const Locate& locate, int first) {
  constexpr int kBytes = sizeof(Held<C>);
  constexpr int kChunk = lesser(kBytes, 16);
#pragma unroll
  for (int k = 0; k < C::kPacks; ++k) {
    const Place<C> place = locate(first + k);
    if (place.count == 0) continue;
#pragma unroll
    for (int at = 0; at < kBytes; at += kChunk) {
      arch::copy_to_shared<kChunk>(held_slot<C>(args, first + k).halves[0].words + at / 4,
                                   Operand<C, Role::x>::address(args, place) + at);
    }
  }
}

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

// Comes before the first unit's first pass.
template <class C, class Locate>
FUSEJIT_DEVICE void request_first_unit(const Arguments& args, const Locate& locate) {
  if constexpr (kCopiesHeld<C>) {
#pragma unroll 1
    for (int first = 0; first < args.team.held_trips; first += C::kPacks) request_batch<C>(args, locate, first);
  }
}

template <class C>
using FirstStreams = Streams<C, role_set(Role::x) | C::Steps::First::tensors()>;

// Makes a batch's h, and keeps it if there is room.
template <class C>
FUSEJIT_DEVICE void make_batch(const Arguments& args, int first, Batch<C>& batch) {
  FirstStreams<C> streams[C::kPacks];
#pragma unroll
  for (int k = 0; !C::kPackByPack && k < C::kPacks; ++k) streams[k] = {args, batch.places[k]};
#pragma unroll
  for (int k = 0; k < C::kPacks; ++k) {
    if constexpr (C::kPackByPack) streams[k] = {args, batch.places[k]};
    batch.held[k] = make_h(args, batch.places[k], streams[k], FirstParameters<C>(args, batch.places[k]));
    if (!kCopiesHeld<C> && first + k < args.team.held_trips) held_slot<C>(args, first + k) = batch.held[k];
  }
}

// h once more, after the first pass and a barrier. Reads residual_out if the op has one, since that output
// may have replaced the residual.
template <class C>
FUSEJIT_DEVICE Held<C> make_h_again(const Arguments& args, const Place<C>& place) {
  if constexpr (Among<Role::residual_out, C::kTensors & C::Steps::First::tensors()>) {
    return Loads<C, RoleList<Role::residual_out>>(args, place).pending;
  } else {
    return make_h(args, place, FirstStreams<C>(args, place), FirstParameters<C>(args, place));
  }
}

// Makes h, keeps what fits, and returns the thread's part of the reduction for each of a pack's equal runs.
template <class C, class Part, int Runs, class Locate>
FUSEJIT_DEVICE Array<Part, Runs> first_pass(const Arguments& args, const Locate& locate) {
  Array<Part, Runs> mine{};
  if constexpr (kCopiesHeld<C>) arch::wait_for_copies();
#pragma unroll 1
  for (int done = 0; done * C::kPacks < args.team.trips; ++done) {
    const int first = done * C::kPacks;
    Batch<C> batch(args, locate, first);
    if (kCopiesHeld<C> && is_held<C>(args, first)) {
      read_held<C>(args, first, batch);
    } else {
      make_batch<C>(args, first, batch);
    }
    // Each time the count has doubled is often enough to keep the center near the mean.
    if (done > 0 && (done & (done - 1)) == 0) {
#pragma unroll
      for (int run = 0; run < Runs; ++run) mine[run] = centered(mine[run]);
    }
    const Array<Part, Runs> parts = parts_of(mine, batch.held.items, batch.places.items);
#pragma unroll
    for (int run = 0; run < Runs; ++run) mine[run] = continued(mine[run], parts[run]);
  }
  return mine;
}

// Shows each batch of h to `visit` again. Goes backwards, since what was read last and not kept is the most likely
// to be in L2 still. With `refill`, each batch's slots then start to fill with the `next` unit.
template <class C, class Locate, class Visit>
FUSEJIT_DEVICE void later_pass(const Arguments& args, const Locate& locate, const Locate& next, bool refill,
                               Visit visit) {
  if constexpr (kCopiesHeld<C>) arch::wait_for_copies();
  // The second of two launches finds shared memory empty, unless it has copied x there itself.
  const bool filled = kCopiesHeld<C> || args.team.phase == Phase::both;
#pragma unroll 1
  for (int first = ((args.team.trips + C::kPacks - 1) / C::kPacks - 1) * C::kPacks; first >= 0; first -= C::kPacks) {
    Batch<C> batch(args, locate, first);
    if (filled && is_held<C>(args, first)) {
      read_held<C>(args, first, batch);
    } else {
#pragma unroll
      for (int k = 0; k < C::kPacks; ++k) batch.held[k] = make_h_again<C>(args, batch.places[k]);
    }
    visit(batch);
    if constexpr (kCopiesHeld<C>) {
      if (refill && is_held<C>(args, first)) request_batch<C>(args, next, first);
    }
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
