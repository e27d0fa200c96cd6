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

  FUSEJIT_DEVICE Place operator()(int step) const {
    const int lines = step * lines_per_step_;
    return sample_place(sample_, channel_ + (C::kView == View::channels_first ? lines : 0),
                        first_element_ + static_cast<u32>(step) * step_elements_,
                        lines < lines_left_ ? (C::kAligned ? C::kPack : count_) : 0, lane_index() > 0 && offset_ > 0);
  }

  [[nodiscard]] FUSEJIT_DEVICE int groups() const { return groups_; }
  [[nodiscard]] FUSEJIT_DEVICE i64 first_group() const { return first_group_; }
  [[nodiscard]] FUSEJIT_DEVICE int group_of_run(int run) const {
    return lesser((offset_ + run * kRun) / C::kGroupWidth, groups_ - 1);
  }

  // Where a thread's run lies in shared memory. Adjacent threads take adjacent slots, and the spare slot after
  // each run's spreads a group's over the banks.
  FUSEJIT_DEVICE static int slot(int thread, int run) { return run * (arch::block_threads() + 1) + thread; }

  // These list the slots that make up a group.
  [[nodiscard]] FUSEJIT_DEVICE int runs_in_group() const { return lines_per_step_ * kRunsPerGroup; }
  [[nodiscard]] FUSEJIT_DEVICE int slot_in_group(int group, u32 i) const {
    const u32 in_line = group * kRunsPerGroup + i % kRunsPerGroup;
    return slot(static_cast<int>(i / kRunsPerGroup * packs_ + in_line / kRuns), static_cast<int>(in_line % kRuns));
  }

 private:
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
FUSEJIT_DEVICE void reduce_tile(const Arguments& args, const Tile<C>& tile, Team& team) {
  using S = Statistic<C>;
  constexpr int kRuns = Tile<C>::kRuns;
  const Array<S, kRuns> mine = first_pass<C, kRuns>(args, tile);
  auto* runs = reinterpret_cast<S*>(arch::shared_memory() + args.team.parts_offset);
#pragma unroll
  for (int run = 0; run < kRuns; ++run) runs[Tile<C>::slot(arch::thread_index(), run)] = mine[run];
  arch::block_barrier();
  const int lanes = 1 << args.lanes_log2;
  for_each_group(tile.groups(), args.lanes_log2, [&](int group, bool real) {
    const S part =
        across_list<S>(tile.runs_in_group(), lanes, [&](int i) { return runs[tile.slot_in_group(group, i)]; });
    if (real) team.post(group, part, lanes);
  });
}

template <class C>
FUSEJIT_DEVICE void columns(const Arguments& args) {
  using S = Statistic<C>;
  constexpr int kRuns = Tile<C>::kRuns;
  auto* concluded = reinterpret_cast<Normalizer<C>*>(arch::shared_memory() + args.team.normalizers_offset);
  Team team(args.team);
  Tile<C> tile(args, team.index(), team.member());
  begin_passes<C>(args, tile);
  Writer<C> writer(args);

  for (i64 unit = team.index(); unit < args.team.units; unit += args.team.teams) {
    const bool more = unit + args.team.teams < args.team.units;
    if (more) prefetch<C>(args, Tile<C>(args, unit + args.team.teams, team.member()));
    // Parameters that go by column are the same on every line.
    Parameters<C> parameters;
    if constexpr (C::kView == View::channels_last) parameters = {args, tile(0)};
    if (args.team.phase != Phase::apply) reduce_tile<C>(args, tile, team);
    if (args.team.phase == Phase::reduce) return;

    team.exchange<S>(tile.groups());
    const int lanes_log2 = lesser(args.lanes_log2, static_cast<int>(args.team.members.shift));
    for_each_group(tile.groups(), lanes_log2, [&](int group, bool real) {
      const S total = team.gather<S>(group, 1 << lanes_log2);
      if (real && (arch::thread_index() & ((1 << lanes_log2) - 1)) == 0) {
        concluded[group] = conclude<C>(args, total, args.rows, tile.first_group() + group, team.member() == 0);
      }
    });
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
    tile = next;
  }
}

}  // namespace fusejit::kernels
