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
    column_ = left_edge + offset_;
    count_ = pack_count<C>(args.columns - column_, line < lines_per_step_);
    groups_ = static_cast<int>(lesser<i64>(args.columns - left_edge, width)) / C::kGroupWidth;
    first_group_ = (sample_ * args.columns + left_edge) / C::kGroupWidth;
    first_line_ = static_cast<u32>(member * args.team.slice) + line;
    end_line_ = static_cast<u32>(lesser(args.rows, (member + 1) * args.team.slice));
  }

  FUSEJIT_DEVICE Place operator()(int step) const {
    const u32 line = first_line_ + static_cast<u32>(step) * lines_per_step_;
    return {sample_row(sample_, line), column_, line < end_line_ ? count_ : 0};
  }

  [[nodiscard]] FUSEJIT_DEVICE int groups() const { return groups_; }
  [[nodiscard]] FUSEJIT_DEVICE i64 first_group() const { return first_group_; }
  [[nodiscard]] FUSEJIT_DEVICE int group_of_run(int run) const {
    return lesser((offset_ + run * kRun) / C::kGroupWidth, groups_ - 1);
  }

  // Threads' runs are numbered thread * kRuns + run. These list the ones that make up a group.
  [[nodiscard]] FUSEJIT_DEVICE int runs_in_group() const { return lines_per_step_ * kRunsPerGroup; }
  [[nodiscard]] FUSEJIT_DEVICE int run_number(int group, int i) const {
    return i / kRunsPerGroup * packs_ * kRuns + group * kRunsPerGroup + i % kRunsPerGroup;
  }

 private:
  int packs_;
  int lines_per_step_;
  i64 sample_;
  int offset_;
  i64 column_;
  int count_;
  int groups_;
  i64 first_group_;
  u32 first_line_;
  u32 end_line_;
};

// Gives each group to a run of lanes: `visit(group, leads)`. Spare lanes repeat the last group.
template <class Visit>
FUSEJIT_DEVICE void for_each_group(int groups, int lanes_log2, Visit visit) {
  const bool first_lane = (arch::thread_index() & ((1 << lanes_log2) - 1)) == 0;
#pragma unroll 1
  for (int first = 0; first < groups; first += arch::block_threads() >> lanes_log2) {
    const int group = first + (arch::thread_index() >> lanes_log2);
    visit(lesser(group, groups - 1), first_lane && group < groups);
  }
}

// Shared memory: each thread's runs, two mailboxes, the groups' normalizers, then the held packs.
template <class C>
FUSEJIT_DEVICE void columns(const Arguments& args) {
  using S = Statistic<C>;
  constexpr int kRuns = Tile<C>::kRuns;
  auto* runs = reinterpret_cast<S*>(arch::shared_memory());
  auto* concluded = reinterpret_cast<Normalizer<C>*>(arch::shared_memory() +
                                                     (args.team.mailbox_offset + 2 * args.team.mailbox_bytes));
  const int lanes = 1 << args.lanes_log2;
  Team team(args.team);
  enter_stream_order(args);
  Writer<C> writer(args);

  for (i64 unit = team.index(); unit < args.team.units; unit += args.team.teams) {
    const Tile<C> tile(args, unit, team.member());
    Array<S, kRuns> mine{};
    first_pass<C>(args, tile, [&](const Batch<C>& batch) {
#pragma unroll
      for (int run = 0; run < kRuns; ++run) {
        mine[run] =
            mine[run].merged(statistic_of<C>(mine[run], batch.held, batch.places, run * Tile<C>::kRun, Tile<C>::kRun));
      }
    });
#pragma unroll
    for (int run = 0; run < kRuns; ++run) runs[arch::thread_index() * kRuns + run] = mine[run];

    // Parameters that go by column are the same on every line, and load while the groups are summed.
    Parameters<C> parameters;
    if constexpr (C::kView == View::channels_last) parameters = {args, tile(0)};

    arch::block_barrier();
    for_each_group(tile.groups(), args.lanes_log2, [&](int group, bool leads) {
      const S part =
          across_list<S>(tile.runs_in_group(), lanes, [&](int i) { return runs[tile.run_number(group, i)]; });
      if (leads) team.outbox<S>()[group] = part;
    });
    team.exchange();
    for_each_group(tile.groups(), args.lanes_log2, [&](int group, bool leads) {
      const S total = team.gather<S>(group, team.members() == 1 ? 1 : lanes);
      if (leads) concluded[group] = conclude<C>(args, total, args.rows, tile.first_group() + group, team.member() == 0);
    });
    arch::block_barrier();

    Array<Normalizer<C>, kRuns> normalizers;
#pragma unroll
    for (int run = 0; run < kRuns; ++run) normalizers[run] = concluded[tile.group_of_run(run)];
    later_pass<C>(args, tile, [&](const Batch<C>& batch) {
#pragma unroll
      for (int k = 0; k < C::kPacks; ++k) {
        if constexpr (C::kView == View::channels_first) parameters = {args, batch.places[k]};
        writer.write(batch.places[k], transform<C>(args, batch.held[k], parameters, normalizers));
      }
    });
  }
  team.leave();
}

}  // namespace fusejit::kernels
