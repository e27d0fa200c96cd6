// A team of blocks reduces a tile of adjacent columns down all the lines of a sample: channels-last
// groups of kGroupWidth columns, or a strided axis, where each column is a group.
#pragma once

#include <fusejit/schedules/passes.cuh>
#include <fusejit/schedules/team.cuh>
#include <fusejit/schedules/tile.cuh>
#include <fusejit/stages/write.cuh>

namespace fusejit::kernels {

// Asks for the steps of the next tile that will be read first. It comes when this tile's copies have landed.
template <class C>
FUSEJIT_DEVICE void prefetch(const Arguments& args, const Tile<C>& next) {
  const int first = kCopiesHeld<C> ? args.team.held_steps - args.team.prefetched_steps : 0;
  if constexpr (kCopiesHeld<C>) arch::wait_for_copies();
#pragma unroll 2
  for (int step = first; step < first + args.team.prefetched_steps; ++step) {
    prefetch_packs<C, Role::x>(args, next(step));
  }
}

// Joins the threads' `runs` into the block's part of each group, and posts those to the team.
template <class C>
FUSEJIT_DEVICE void post_parts(const Arguments& args, const Tile<C>& tile, Team<C>& team,
                               const Array<Statistic<C>, Tile<C>::kRuns>& runs) {
  using S = Statistic<C>;
  const auto mine = tile.parts_of(runs);
  auto* parts = reinterpret_cast<S*>(arch::shared_memory() + args.team.parts_offset);
#pragma unroll
  for (int i = 0; i < Tile<C>::kParts; ++i) parts[Tile<C>::slot(arch::thread_index(), i)] = mine[i];
  arch::block_barrier();
  const int lanes = 1 << args.lanes_log2;
  for_each_group(tile.groups(), args.lanes_log2, [&](int group, bool real) {
    const S part =
        across_list<S>(tile.parts_in_group(group), lanes, [&](int i) { return parts[tile.slot_in_group(group, i)]; });
    if (real) team.post(group, part, lanes);
  });
}

// Joins the parts that the team has posted.
template <class C>
FUSEJIT_DEVICE void conclude_with_team(const Arguments& args, const Tile<C>& tile, Team<C>& team,
                                       Normalizer<C>* concluded) {
  using S = Statistic<C>;
  team.template exchange<S>(tile.groups());
  const int lanes_log2 = lesser(args.lanes_log2, static_cast<int>(args.team.members.shift));
  for_each_group(tile.groups(), lanes_log2, [&](int group, bool real) {
    const S total = team.template gather<S>(group, 1 << lanes_log2);
    if (real && (arch::thread_index() & ((1 << lanes_log2) - 1)) == 0) {
      concluded[group] = conclude<C>(args, total, args.rows, tile.first_group() + group, team.member() == 0);
    }
  });
}

// Where each of a thread's `runs` is a whole group, there is nothing to join.
template <class C>
FUSEJIT_DEVICE void conclude_runs(const Arguments& args, const Tile<C>& tile,
                                  const Array<Statistic<C>, Tile<C>::kRuns>& runs, Normalizer<C>* concluded) {
#pragma unroll
  for (int run = 0; run < Tile<C>::kRuns; ++run) {
    const int group = tile.group_of_run(run);
    if (tile.has_run(run)) concluded[group] = conclude<C>(args, runs[run], args.rows, tile.first_group() + group, true);
  }
}

template <class C>
FUSEJIT_DEVICE void columns(const Arguments& args) {
  constexpr int kRuns = Tile<C>::kRuns;
  auto* concluded = reinterpret_cast<Normalizer<C>*>(arch::shared_memory() + args.team.normalizers_offset);
  Team<C> team(args.team);
  Tile<C> tile(args, team.index(), team.member());
  begin_passes<C>(args, tile, team);
  Writer<C> writer(args);

  for (i64 unit = team.index(); unit < args.team.units; unit += args.team.teams) {
    const bool more = !C::kResident && unit + args.team.teams < args.team.units;
    if (more) prefetch<C>(args, Tile<C>(args, unit + args.team.teams, team.member()));
    // Parameters that go by column are the same on every line. Only aligned kernels have registers to load them early.
    Parameters<C> parameters;
    if constexpr (C::kView == View::channels_last && C::kAligned) parameters = {args, tile(0)};
    const bool runs_are_groups = kStridedAxis<C> && args.team.link == Link::none && tile.has_one_line_a_step();
    if (args.team.phase != Phase::apply) {
      const auto runs = first_pass<C, kRuns>(args, tile);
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
    Array<Normalizer<C>, kRuns> normalizers;
#pragma unroll
    for (int run = 0; run < kRuns; ++run) normalizers[run] = concluded[tile.group_of_run(run)];

    // Only copies need the next tile this early. The other kernels have no registers for it.
    const Tile<C> next = kCopiesHeld<C> && more ? Tile<C>(args, unit + args.team.teams, team.member()) : tile;
    later_pass<C>(args, tile, next, more, [&](const Batch<C>& batch) {
#pragma unroll
      for (int k = 0; k < C::kPacks; ++k) {
        if (k >= batch.steps) break;
        if constexpr (C::kView == View::channels_first) parameters = {args, batch.places[k]};
        writer.write(batch.places[k], transform<C>(args, batch.held[k], parameters, normalizers));
      }
    });
    if (!more) return;
    tile = kCopiesHeld<C> ? next : Tile<C>(args, unit + args.team.teams, team.member());
  }
}

}  // namespace fusejit::kernels
