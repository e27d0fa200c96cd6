// A team of blocks reduces a tile of adjacent columns down all the lines of a sample: channels-last
// groups of kGroupWidth columns, or a strided axis, where each column is a group.
#pragma once

#include <fusejit/ops/rows/passes.cuh>
#include <fusejit/ops/rows/team.cuh>
#include <fusejit/ops/rows/tile.cuh>

namespace fusejit::kernels {

// Asks L2 for the first trips of the team's next tile, so that the memory has work while the team meets.
template <class C>
FUSEJIT_DEVICE void prefetch(const Arguments& args, const Tile<C>& next) {
#pragma unroll 2
  for (int trip = 0; trip < args.team.prefetched_trips; ++trip) prefetch_packs<role_set(Role::x)>(args, next(trip));
}

// Joins the threads' `runs` into the block's part of each group, and posts those to the team.
template <class C, class Part>
FUSEJIT_DEVICE void post_parts(const Arguments& args, const Tile<C>& tile, Team<C>& team,
                               const Array<Part, C::kRuns>& runs) {
  const auto mine = tile.parts_of(runs);
  auto* parts = reinterpret_cast<Part*>(arch::shared_memory() + args.team.parts_offset);
#pragma unroll
  for (int i = 0; i < Tile<C>::kParts; ++i) parts[Tile<C>::slot(arch::thread_index(), i)] = mine[i];
  arch::block_barrier();
  const int lanes = 1 << args.lanes_log2;
  for_each_group(tile.groups(), args.lanes_log2, [&](int group, bool real) {
    const auto joined = [&](int nth_group) {
      return across_list<Part>(tile.parts_in_group(nth_group), lanes,
                               [&](int i) { return parts[tile.slot_in_group(nth_group, i)]; });
    };
    Part part = joined(group);
    if constexpr (C::kMayFold && !C::kStridedAxis) {  // the group comes again in each folded pixel
#pragma unroll 1
      for (int pixel = 1; pixel < tile.folded_lines(); ++pixel) {
        part = merged(centered(part), joined(pixel * tile.groups() + group));
      }
    }
    if (real) team.post(group, part, lanes);
  });
}

// Joins the parts that the team has posted, and leaves each group's normalizer in `concluded`.
template <class C>
FUSEJIT_DEVICE void conclude_with_team(const Arguments& args, const Tile<C>& tile, Team<C>& team,
                                       typename NormStage<C>::Result* concluded) {
  using Part = typename NormStage<C>::Part;
  team.template exchange<Part>(tile.groups());
  const int lanes_log2 = lesser(args.lanes_log2, static_cast<int>(args.team.members.shift));
  for_each_group(tile.groups(), lanes_log2, [&](int group, bool real) {
    const Part total = team.template gather<Part>(group, 1 << lanes_log2);
    if (real && (arch::thread_index() & ((1 << lanes_log2) - 1)) == 0) {
      concluded[group] = NormStage<C>::conclude(args, total, args.rows * tile.folded_lines(),
                                                tile.first_group() + group, team.member() == 0);
    }
  });
}

// Where each of a thread's `runs` is a whole group, there is nothing to join.
template <class C, class Part>
FUSEJIT_DEVICE void conclude_runs(const Arguments& args, const Tile<C>& tile, const Array<Part, C::kRuns>& runs,
                                  typename NormStage<C>::Result* concluded) {
#pragma unroll
  for (int run = 0; run < C::kRuns; ++run) {
    const int group = tile.group_of_run(run);
    if (tile.has_run(run)) {
      concluded[group] = NormStage<C>::conclude(args, runs[run], args.rows, tile.first_group() + group, true);
    }
  }
}

template <class C>
FUSEJIT_DEVICE void columns(const Arguments& args) {
  auto* concluded =
      reinterpret_cast<typename NormStage<C>::Result*>(arch::shared_memory() + args.team.normalizers_offset);
  Team<C> team(args.team);
  Tile<C> tile(args, team.index(), team.member());
  enter_with_prefetch<C>(args, tile);
  team.start();
  request_first_unit<C>(args, tile);
  NormStage<C> stage;
  stage.start(args);

  for (i64 unit = team.index(); unit < args.team.units; unit += args.team.teams) {
    const bool more = !C::kResident && unit + args.team.teams < args.team.units;
    // Only a kernel with a ring has the registers to keep the next tile through the passes.
    const auto make_next = [&] { return Tile<C>(args, unit + args.team.teams, team.member()); };
    const Tile<C> next = C::kHasRing && more ? make_next() : tile;
    if (!C::kHasRing && more) prefetch<C>(args, make_next());
    // Parameters that go by column are the same on every line. Only aligned kernels have registers to load them early.
    LaterParameters<C> parameters;
    if constexpr (C::kView == View::channels_last && C::kAligned) parameters = {args, tile(0)};
    const bool runs_are_groups = C::kStridedAxis && args.team.link == Link::none && tile.has_one_line_a_trip();
    if (args.team.phase != Phase::apply) {
      const auto runs = first_pass<C, typename NormStage<C>::Part, C::kRuns>(args, tile);
      if (C::kHasRing && more) prefetch<C>(args, next);  // earlier, it would delay the copies
      if (runs_are_groups) {
        conclude_runs<C>(args, tile, runs, concluded);
      } else {
        post_parts<C>(args, tile, team, runs);
      }
    }
    if (args.team.phase == Phase::reduce) return;

    if (!runs_are_groups) conclude_with_team<C>(args, tile, team, concluded);
    if constexpr (C::kView == View::channels_last && !C::kAligned) parameters = {args, tile(0)};
    arch::block_barrier();
#pragma unroll
    for (int run = 0; run < C::kRuns; ++run) stage.results[run] = concluded[tile.group_of_run(run)];

    last_pass<C>(
        args, tile, next, more,
        [&](const Place<C>& place) {
          return C::kView == View::channels_last ? parameters : LaterParameters<C>(args, place);
        },
        [&](const Place<C>& place, const LaterParameters<C>& loaded, const Held<C>& h) {
          stage.apply(args, place, LaterStreams<C>(args, place), loaded, h);
        });
    if (!more) return;
    tile = C::kHasRing ? next : make_next();
  }
}

}  // namespace fusejit::kernels
