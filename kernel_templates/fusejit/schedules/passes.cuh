// A block's passes over its slice of a unit that is too large for registers. Each thread takes one pack a
// step, at `locate(step)`, and a batch of kPacks steps at a time. Steps that exist come first. `held_steps`
// covers every step, or whole batches, and a thread reads back only the shared memory that it filled itself.
#pragma once

#include <fusejit/stages/transform.cuh>

namespace fusejit::kernels {

// When h is x, the held steps are copied to shared memory without passing through registers. The whole slice
// is then in flight at once, and the next unit's arrives while this one's results are written.
template <class C>
inline constexpr bool kCopiesHeld = C::kAligned && !C::kGated && sizeof(typename C::X) * C::kPack >= 4 &&
                                    (C::kTensors & role_set(Role::input_bias, Role::x_gate, Role::residual)) == 0;

template <class C>
FUSEJIT_DEVICE bool is_held(const Arguments& args, int step) {
  return C::kResident || step < args.team.held_steps;
}

template <class C>
struct Batch {
  Array<Place<C>, C::kPacks> places;
  Array<Held<C>, C::kPacks> held;
  int steps;  // from this batch's first to the block's last

  template <class Locate>
  FUSEJIT_DEVICE Batch(const Arguments& args, const Locate& locate, int first) : steps(args.team.steps - first) {
#pragma unroll
    for (int k = 0; k < C::kPacks; ++k) places[k] = locate(first + k);
  }
};

template <class C>
FUSEJIT_DEVICE Held<C>& held_slot(const Arguments& args, int step) {
  auto* slots = reinterpret_cast<Held<C>*>(arch::shared_memory() + args.team.held_offset);
  return slots[step * arch::block_threads() + arch::thread_index()];
}

template <class C>
FUSEJIT_DEVICE void read_held(const Arguments& args, int first, Batch<C>& batch) {
#pragma unroll
  for (int k = 0; k < C::kPacks; ++k) batch.held[k] = held_slot<C>(args, lesser(first + k, args.team.held_steps - 1));
}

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

// Enters stream order, starts the block's team if it has one, and asks for its first unit.
template <class C, class Locate, class... Team>
FUSEJIT_DEVICE void begin_passes(const Arguments& args, const Locate& locate, const Team&... team) {
  arch::prefetch_parameters(args);
  if (starts_early(args) && args.team.phase != Phase::apply) {
#pragma unroll 1
    for (int step = 0; step < args.team.prefetched_steps; ++step) {
      prefetch_packs<C, Role::x, Role::residual>(args, locate(step));
    }
  }
  enter_stream_order(args);
  (team.start(), ...);
  if constexpr (kCopiesHeld<C>) {
#pragma unroll 1
    for (int first = 0; first < args.team.held_steps; first += C::kPacks) request_batch<C>(args, locate, first);
  }
}

template <class C>
FUSEJIT_DEVICE void add_batch(const Arguments& args, int first, Batch<C>& batch) {
  // Beside a tile's statistics, two shifted streams would spill, and every variant would get half the blocks.
  constexpr bool kTogether = C::kAligned || C::kView != View::channels_last || !Has<C, Role::residual>;
  Array<Streams<C>, C::kPacks> streams;
#pragma unroll
  for (int k = 0; kTogether && k < C::kPacks; ++k) streams[k] = {args, batch.places[k]};
#pragma unroll
  for (int k = 0; k < C::kPacks; ++k) {
    if constexpr (!kTogether) streams[k] = {args, batch.places[k]};
    batch.held[k] = add<C>(args, streams[k], Addends<C>(args, batch.places[k]));
    store_residual<C>(args, batch.places[k], batch.held[k]);
    if (!kCopiesHeld<C> && first + k < args.team.held_steps) held_slot<C>(args, first + k) = batch.held[k];
  }
}

// Runs the add stage, keeps what fits, and returns the thread's statistic of each of a pack's equal runs.
template <class C, int Runs, class Locate>
FUSEJIT_DEVICE Array<Statistic<C>, Runs> first_pass(const Arguments& args, const Locate& locate) {
  Array<Statistic<C>, Runs> mine{};
  if constexpr (kCopiesHeld<C>) arch::wait_for_copies();
#pragma unroll 1
  for (int done = 0; done * C::kPacks < args.team.steps; ++done) {
    const int first = done * C::kPacks;
    Batch<C> batch(args, locate, first);
    if (kCopiesHeld<C> && is_held<C>(args, first)) {
      read_held<C>(args, first, batch);
    } else {
      add_batch<C>(args, first, batch);
    }
    // Each time the count has doubled is often enough to keep the center near the mean.
    if (done > 0 && (done & (done - 1)) == 0) {
#pragma unroll
      for (int run = 0; run < Runs; ++run) mine[run] = mine[run].centered();
    }
    const Array<Statistic<C>, Runs> parts = statistics_of<C>(mine, batch.held, batch.places);
#pragma unroll
    for (int run = 0; run < Runs; ++run) mine[run] = mine[run].continued(parts[run]);
  }
  return mine;
}

// Shows each batch to `visit` again, last first: what was not kept is then most likely still in L2. With
// `refill`, it requests the held steps of the `next` unit.
template <class C, class Locate, class Visit>
FUSEJIT_DEVICE void later_pass(const Arguments& args, const Locate& locate, const Locate& next, bool refill,
                               Visit visit) {
  if constexpr (kCopiesHeld<C>) arch::wait_for_copies();
  const bool filled = kCopiesHeld<C> || args.team.phase == Phase::both;
#pragma unroll 1
  for (int first = ((args.team.steps + C::kPacks - 1) / C::kPacks - 1) * C::kPacks; first >= 0; first -= C::kPacks) {
    Batch<C> batch(args, locate, first);
    if (filled && is_held<C>(args, first)) {
      read_held<C>(args, first, batch);
    } else {
#pragma unroll
      for (int k = 0; k < C::kPacks; ++k) batch.held[k] = load_again<C>(args, batch.places[k]);
    }
    visit(batch);
    if constexpr (kCopiesHeld<C>) {
      if (refill && is_held<C>(args, first)) request_batch<C>(args, next, first);
    }
  }
}

// Gives each group to a run of lanes: `visit(group, real)`. A warp's spare lanes repeat the last group.
template <class Visit>
FUSEJIT_DEVICE void for_each_group(int groups, int lanes_log2, Visit visit) {
  const int step = arch::block_threads() >> lanes_log2;
#pragma unroll 1
  for (int first = (arch::thread_index() & -kWarp) >> lanes_log2; first < groups; first += step) {
    const int group = first + (lane_index() >> lanes_log2);
    visit(lesser(group, groups - 1), group < groups);
  }
}

}  // namespace fusejit::kernels
