// A team of blocks reduces a tile of adjacent columns down all the lines of a sample: channels-last
// groups of kGroupWidth columns, or a strided axis, where each column is a group. A thread keeps the same
// columns on every line, so accesses stay wide however narrow a group is.
#pragma once

#include <fusejit/schedules/passes.cuh>
#include <fusejit/schedules/team.cuh>
#include <fusejit/stages/write.cuh>

namespace fusejit::kernels {

template <class C>
class Tile {
 public:
  // A pack is kRuns runs of kRun columns, and no run straddles two groups.
  static constexpr int kRun = lesser(C::kPack, C::kGroupWidth & -C::kGroupWidth);
  static constexpr int kRuns = C::kPack / kRun;
  static constexpr int kRunsPerGroup = C::kGroupWidth / kRun;
  // A thread hands on a part for each run or, where a pack lies in at most two groups, for each of those.
  static constexpr bool kWideGroups = C::kGroupWidth > C::kPack&& kRuns > 1;
  static constexpr int kParts = kWideGroups ? 2 : kRuns;

  FUSEJIT_DEVICE Tile(const Arguments& args, i64 unit, int member)
      : packs_(static_cast<int>(args.row_parts.value)),
        lines_per_step_(static_cast<int>(divide(static_cast<u32>(arch::block_threads()), args.row_parts))),
        sample_(divide(unit, args.team.units_per_sample)) {
    const auto line = static_cast<int>(divide(static_cast<u32>(arch::thread_index()), args.row_parts));
    const int width = packs_ * C::kPack;
    const i64 left_edge = (unit - sample_ * args.team.units_per_sample.value) * width;
    offset_ = (arch::thread_index() - line * packs_) * C::kPack;
    const i64 column = left_edge + offset_;
    count_ = pack_count<C>(args.columns - column, line < lines_per_step_);
    groups_ = static_cast<int>(lesser<i64>(args.columns - left_edge, width)) / C::kGroupWidth;
    first_group_ = (sample_ * args.columns + left_edge) / C::kGroupWidth;
    const auto first_line = static_cast<u32>(member * args.team.slice) + line;
    const auto end_line = static_cast<u32>(lesser(args.rows, (member + 1) * args.team.slice));
    lines_left_ = count_ > 0 ? static_cast<int>(end_line - first_line) : 0;
    channel_ = C::kView == View::channels_last ? static_cast<u32>(column) : first_line;
    first_element_ = (sample_ * args.rows + first_line) * args.columns + column;
    step_elements_ = lines_per_step_ * args.columns;
  }

  FUSEJIT_DEVICE Place<C> operator()(int step) const {
    const int lines = step * lines_per_step_;
    return sample_place<C>(sample_, channel_ + (C::kView == View::channels_first ? lines : 0),
                           first_element_ + static_cast<u32>(step) * step_elements_,
                           lines < lines_left_ ? (C::kAligned ? C::kPack : count_) : 0,
                           lane_index() > 0 && offset_ > 0);
  }

  [[nodiscard]] FUSEJIT_DEVICE int groups() const { return groups_; }
  [[nodiscard]] FUSEJIT_DEVICE i64 first_group() const { return first_group_; }
  [[nodiscard]] FUSEJIT_DEVICE int group_of_run(int run) const {
    return lesser((offset_ + run * kRun) / C::kGroupWidth, groups_ - 1);
  }

  // Joins the thread's runs into its parts.
  template <class S>
  [[nodiscard]] FUSEJIT_DEVICE Array<S, kParts> parts_of(const Array<S, kRuns>& runs) const {
    if constexpr (!kWideGroups) {
      return runs;
    } else {
      const int leading = kRunsPerGroup - offset_ % C::kGroupWidth / kRun;  // the runs in the pack's first group
      Array<S, kParts> parts{runs[0].centered(), runs[kRuns - 1].centered()};
#pragma unroll
      for (int run = 1; run < kRuns; ++run) {
        if (run < leading) parts[0] = parts[0].merged(runs[run]);
        if (run >= leading && run < kRuns - 1) parts[1] = parts[1].merged(runs[run]);
      }
      return parts;
    }
  }

  // Where a thread's part lies in shared memory. Adjacent threads take adjacent slots, and the spare slot after
  // each part's spreads a group's over the banks.
  FUSEJIT_DEVICE static int slot(int thread, int part) { return part * (arch::block_threads() + 1) + thread; }

  // These list the slots that make up a group, line by line.
  [[nodiscard]] FUSEJIT_DEVICE int parts_in_group(int group) const { return lines_per_step_ * parts_in_line(group); }
  [[nodiscard]] FUSEJIT_DEVICE int slot_in_group(int group, u32 i) const {
    if constexpr (!kWideGroups) {
      const u32 run = group * kRunsPerGroup + i % kRunsPerGroup;
      return slot(static_cast<int>(i / kRunsPerGroup * packs_ + run / kRuns), static_cast<int>(run % kRuns));
    } else {
      const u32 start = group * C::kGroupWidth;
      const u32 line = parts_in_line(group) == kFewestPacks ? i / kFewestPacks : i / (kFewestPacks + 1);
      const u32 pack = i - line * parts_in_line(group);
      return slot(static_cast<int>(line * packs_ + start / C::kPack + pack),
                  pack == 0 && start % C::kPack != 0 ? 1 : 0);
    }
  }

 private:
  static constexpr int kFewestPacks = (C::kGroupWidth + C::kPack - 1) / C::kPack;  // that a wide group lies in

  FUSEJIT_DEVICE static int parts_in_line(u32 group) {
    return kWideGroups
               ? static_cast<int>((group * C::kGroupWidth % C::kPack + C::kGroupWidth + C::kPack - 1) / C::kPack)
               : kRunsPerGroup;
  }
  int packs_;
  int lines_per_step_;
  i64 sample_;
  int offset_;
  int count_;
  int groups_;
  i64 first_group_;
  int lines_left_;
  u32 channel_;
  i64 first_element_;
  i64 step_elements_;
};

// Reduces the block's slice of the tile, and posts each group's part to the team.
template <class C>
FUSEJIT_DEVICE void reduce_tile(const Arguments& args, const Tile<C>& tile, Team<C>& team) {
  using S = Statistic<C>;
  const auto mine = tile.parts_of(first_pass<C, Tile<C>::kRuns>(args, tile));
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

template <class C>
FUSEJIT_DEVICE void columns(const Arguments& args) {
  using S = Statistic<C>;
  constexpr int kRuns = Tile<C>::kRuns;
  auto* concluded = reinterpret_cast<Normalizer<C>*>(arch::shared_memory() + args.team.normalizers_offset);
  Team<C> team(args.team);
  Tile<C> tile(args, team.index(), team.member());
  begin_passes<C>(args, tile);
  Writer<C> writer(args);

  for (i64 unit = team.index(); unit < args.team.units; unit += args.team.teams) {
    const bool more = !C::kResident && unit + args.team.teams < args.team.units;
    if (more) prefetch<C>(args, Tile<C>(args, unit + args.team.teams, team.member()));
    // Parameters that go by column are the same on every line. Only aligned kernels have registers to load them early.
    Parameters<C> parameters;
    if constexpr (C::kView == View::channels_last && C::kAligned) parameters = {args, tile(0)};
    if (phase_of<C>(args) != Phase::apply) reduce_tile<C>(args, tile, team);
    if (phase_of<C>(args) == Phase::reduce) return;

    team.template exchange<S>(tile.groups());
    const int lanes_log2 = lesser(args.lanes_log2, static_cast<int>(args.team.members.shift));
    for_each_group(tile.groups(), lanes_log2, [&](int group, bool real) {
      const S total = team.template gather<S>(group, 1 << lanes_log2);
      if (real && (arch::thread_index() & ((1 << lanes_log2) - 1)) == 0) {
        concluded[group] = conclude<C>(args, total, args.rows, tile.first_group() + group, team.member() == 0);
      }
    });
    if constexpr (C::kView == View::channels_last && !C::kAligned) parameters = {args, tile(0)};
    arch::block_barrier();
    Array<Normalizer<C>, kRuns> normalizers;
#pragma unroll
    for (int run = 0; run < kRuns; ++run) normalizers[run] = concluded[tile.group_of_run(run)];

    const Tile<C> next = more ? Tile<C>(args, unit + args.team.teams, team.member()) : tile;
    later_pass<C>(args, tile, next, more, [&](const Batch<C>& batch) {
#pragma unroll
      for (int k = 0; k < C::kPacks; ++k) {
        if (k >= batch.steps) break;
        if constexpr (C::kView == View::channels_first) parameters = {args, batch.places[k]};
        writer.write(batch.places[k], transform<C>(args, batch.held[k], parameters, normalizers));
      }
    });
    if (!more) return;
    tile = next;
  }
}

}  // namespace fusejit::kernels
