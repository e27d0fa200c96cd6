// A row of kWidth values in the registers of kThreads threads: part of a warp, some warps of a block or, where
// rows are few, the blocks of a cluster. Thread t holds packs t, t + kThreads and so on, in every variant of an op.
#pragma once

#include <fusejit/access/ahead.cuh>
#include <fusejit/access/indices.cuh>
#include <fusejit/pipeline.cuh>
#include <fusejit/reduce.cuh>

namespace fusejit::kernels {

// Shared memory has a slot for each warp of the block's rows, in each set. A cluster's signals follow the last set.
template <class C>
FUSEJIT_DEVICE char* slot_set(int set) {
  return arch::shared_memory() + sizeof(LargestPart<Real<C>>) * (greater(C::kThreads, C::kBlock) / kWarp) * set;
}

template <class C>
FUSEJIT_DEVICE u64* row_signals() {
  return reinterpret_cast<u64*>(slot_set<C>(kSlotSets));
}

// Joins the parts of a row's threads. `turn` is the number of stages between the first and the one that reduces.
template <class C, class Part>
FUSEJIT_DEVICE Part across_row(const Arguments& args, const Part& mine, int thread, int turn) {
  if constexpr (C::kThreads <= kWarp) {
    return across(mine, C::kThreads);
  } else {
    static_assert(sizeof(Part) <= sizeof(LargestPart<Real<C>>));
    constexpr int kWarps = C::kThreads / kWarp;
    constexpr int kLanes = lesser(next_power_of_two(kWarps), kWarp);
    auto* slots = reinterpret_cast<Part*>(slot_set<C>(turn % kSlotSets));
    if constexpr (C::kSpread) {
      // Every block gets every warp's part, so they are joined in the same order as within one block.
      if (C::kThreads > C::kBlock || args.team.link == Link::cluster) {
        const Part total = across(mine, kWarp);
        u64* signal = row_signals<C>() + turn;
        if (lane_index() < args.team.members.value) send_part(slots + thread / kWarp, total, signal, lane_index());
        arch::cluster_receive(signal, kWarps * sizeof(Part));
        return across_list<Part>(kWarps, kLanes, [&](int warp) { return slots[warp]; });
      }
    }
    if constexpr (C::kBlock > C::kThreads) slots += static_cast<u32>(arch::thread_index()) / C::kThreads * kWarps;
    leave_in_slot(across(mine, kWarp), slots + static_cast<u32>(thread) / kWarp);
    return across_slots(slots, kWarps, kLanes);
  }
}

// One thread's share of a row.
template <class C>
struct RowShare {
  const Arguments& args;
  const Place<C>* places;
  int thread;    // among the row's
  bool reports;  // this thread stores the row's statistics and scale
  const Streams<C>* streams;
  const LaterParameters<C>* parameters;  // loaded only if the kernel is eager

  // Whether no lane of the warp has a pack number k.
  [[nodiscard]] FUSEJIT_DEVICE bool is_idle(int k) const {
    return (k + 1) * C::kThreads * C::kPack > C::kWidth &&
           (k * C::kThreads + (thread & -kWarp)) * C::kPack >= C::kWidth;
  }

  template <class Stage>
  [[nodiscard]] FUSEJIT_DEVICE decltype(auto) parameters_of(int k) const {
    if constexpr (C::kEager) {
      return parameters[k];
    } else {
      return Parameters<C, Stage::tensors()>(args, places[k]);
    }
  }

  // Takes the packs through `steps`, whose first stage has had its reduction.
  template <class Steps, class In>
  FUSEJIT_DEVICE void walk(Steps& steps, const In* in, int turn) const {
    if constexpr (Steps::stages() == 1) {
#pragma unroll
      for (int k = 0; k < C::kPacks; ++k) {
        // Only where the whole way from h to y can be skipped does that pay for the branch.
        if constexpr (C::Steps::stages() == 2 && !C::kStaged) {
          if (is_idle(k)) break;
        }
        steps.first.apply(args, places[k], streams[k], parameters_of<typename Steps::First>(k), in[k]);
      }
    } else {
      Outputs<C> out[C::kPacks];
      Array<typename Steps::Later::First::Part, 1> mine{};
#pragma unroll
      for (int k = 0; k < C::kPacks; ++k) {
        out[k] = steps.first.apply(args, places[k], streams[k], parameters_of<typename Steps::First>(k), in[k]);
        if (k == 0) mine = sequels(mine, out[0], places[0]);
        include_pack(mine, out[k], places[k]);
      }
      steps.later.first.finish(args, across_row<C>(args, mine.items[0], thread, turn), C::kWidth, places[0].row.number,
                               reports);
      walk(steps.later, out, turn + 1);
    }
  }
};

// Runs every step on the packs that a row's `thread` holds. All of its streams are in flight before the first is used.
template <class C>
FUSEJIT_DEVICE void compute_row(const Arguments& args, const Place<C>* places, int thread, bool reports) {
  Streams<C> streams[C::kPacks];
  FirstParameters<C> first_parameters[C::kPacks];
  LaterParameters<C> later_parameters[C::kPacks];
#pragma unroll
  for (int k = 0; k < C::kPacks; ++k) {
    streams[k] = {args, places[k]};
    if constexpr (C::kEager) first_parameters[k] = {args, places[k]};
  }
  if constexpr (C::kEager) {
#pragma unroll
    for (int k = 0; k < C::kPacks; ++k) later_parameters[k] = {args, places[k]};
  }
  typename C::Steps::Later steps;
  steps.start(args);

  Held<C> held[C::kPacks];
#pragma unroll
  for (int k = 0; k < C::kPacks; ++k) {
    if constexpr (!C::kEager) first_parameters[k] = {args, places[k]};
    held[k] = make_h(args, places[k], streams[k], first_parameters[k]);
  }

  using Second = typename C::Steps::Later::First;
  if constexpr (Reduces<Second>) {
    const auto mine = parts_of(Array<typename Second::Part, 1>{}, held, places);
    steps.first.finish(args, across_row<C>(args, mine.items[0], thread, 0), C::kWidth, places[0].row.number, reports);
  }
  RowShare<C>{args, places, thread, reports, streams, later_parameters}.walk(steps, held, 1);
}

template <class C>
FUSEJIT_DEVICE void row(const Arguments& args) {
  constexpr int kRows = greater(C::kBlock / C::kThreads, 1);
  const auto in_block = static_cast<u32>(arch::thread_index());
  auto thread = static_cast<int>(kRows > 1 ? in_block % C::kThreads : in_block);
  i64 number = static_cast<i64>(arch::block_index()) * kRows + (kRows > 1 ? in_block / C::kThreads : 0);
  if constexpr (C::kSpread) {
    number = divide(arch::block_index(), args.team.members);
    thread += static_cast<int>(arch::block_index() - number * args.team.members.value) * arch::block_threads();
  }
  const bool exists = kRows == 1 || number < args.rows;
  const Row<C> row = trailing_row<C>(args, number);

  Place<C> places[C::kPacks];
#pragma unroll
  for (int k = 0; k < C::kPacks; ++k) {
    const int column = (k * C::kThreads + thread) * C::kPack;
    const bool all_whole = (k + 1) * C::kThreads * C::kPack <= C::kWidth;
    places[k] = {row, column, pack_count<C>(all_whole ? C::kPack : C::kWidth - column, exists),
                 (thread & (kWarp - 1)) > 0};
    if constexpr (C::kReordered) places[k].column = C::Rope::reordered(column);
  }

  if constexpr (C::kFewRows) arch::prefetch_parameters(static_cast<const Passed<C>&>(args));
  // Misaligned rows of whole packs are too rare for a prefetch to be worth its compile time.
  if constexpr (!C::kWhole && !Has<C, Role::row_counts>) {
#pragma unroll
    for (int k = 0; k < C::kPacks && starts_early(args); ++k) prefetch_packs<kStreamRoles>(args, places[k]);
    // Requests for one line wait for each other, so only the first rows ask for the parameters that all share.
    if (C::kFewRows && starts_early(args) && (C::kPerHead || number < 8)) {
#pragma unroll
      for (int k = 0; k < C::kPacks; ++k) prefetch_packs<kChannelRoles>(args, places[k]);
    }
  }
  prefetch_ahead<C>(args);
  if constexpr (C::kSpread) {
    if (args.team.link == Link::cluster) arch::cluster_open<kMostExchanges>(row_signals<C>());
  }
  enter_stream_order(args);
  if constexpr (LooksUp<C>) {
    Row<C> found = row;
    const bool live = look_up(args, found);
    if (Has<C, Role::row_counts> && arch::ballot(live) == 0) return typename C::Steps::Later{}.start(args);
#pragma unroll
    for (Place<C>& place : places) {
      place.row = found;
      if (Has<C, Role::row_counts> && !live) place.count = 0;
    }
    compute_row<C>(args, places, thread, live && thread == 0);
  } else {
    compute_row<C>(args, places, thread, exists && thread == 0);
  }
}

}  // namespace fusejit::kernels
