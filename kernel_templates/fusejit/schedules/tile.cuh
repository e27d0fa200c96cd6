// A block's slice of a tile: some adjacent columns, down the lines of a sample. A thread keeps the same columns on
// every line, so accesses stay wide however narrow a group is. Two kinds of tile span whole lines:
//   samples abreast  several small channels-last samples lie side by side, so that a block has enough to move
//   folded lines     a strided axis's ragged lines are taken several as one, which is whole packs. Each group then
//                    has several of the tile's columns, a line's length apart
#pragma once

#include <fusejit/stages/statistics.cuh>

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
      : team_(&args.team),
        packs_(static_cast<int>(args.row_parts.value)),
        lines_per_step_(static_cast<int>(divide(static_cast<u32>(arch::block_threads()), args.row_parts))),
        sample_(divide(unit, args.team.units_per_sample)) {
    const auto line = static_cast<int>(divide(static_cast<u32>(arch::thread_index()), args.row_parts));
    const int width = packs_ * C::kPack;
    const i64 left_edge = (unit - sample_ * args.team.units_per_sample.value) * width;
    offset_ = (arch::thread_index() - line * packs_) * C::kPack;
    i64 column = left_edge + offset_;
    i64 columns_left = args.columns - left_edge;
    sample_ *= samples_abreast();
    first_group_ = (sample_ * args.columns + left_edge) / C::kGroupWidth;
    if (samples_abreast() > 1) {
      columns_left = (args.team.samples - sample_) * args.columns;
      const u32 beside = divide(static_cast<u32>(offset_), args.team.line_length);
      sample_ += beside;
      column -= beside * args.columns;
    }
    count_ = pack_count<C>(columns_left - offset_, line < lines_per_step_);
    groups_ = static_cast<int>(lesser<i64>(columns_left, width)) / C::kGroupWidth;
    const auto first_line = static_cast<u32>(member * args.team.member_lines) + line;
    const auto end_line = static_cast<u32>(lesser(args.rows, first_line - line + args.team.slice));
    lines_left_ = count_ > 0 ? static_cast<int>(end_line - first_line) : 0;
    channel_ = kStridedAxis<C> ? first_line : static_cast<u32>(column);
    if (folded_lines() > 1) {
      groups_ = static_cast<int>(team_->line_length.value);
      first_group_ = sample_ * groups_;
      channel_ = channel_ * width + offset_;
    }
    first_element_ = (sample_ * args.rows + first_line) * args.columns + column;
    step_elements_ = args.team.step_lines * args.columns;
  }

  FUSEJIT_DEVICE Place<C> operator()(int step) const {
    const int lines = step * team_->step_lines;
    const int channels_a_line = folded_lines() > 1 ? packs_ * C::kPack : 1;
    return sample_place<C>(sample_, channel_ + (kStridedAxis<C> ? lines * channels_a_line : 0),
                           first_element_ + static_cast<u32>(step) * step_elements_,
                           lines < lines_left_ ? (C::kAligned ? C::kPack : count_) : 0,
                           lane_index() > 0 && offset_ > 0 && (kStridedAxis<C> || channel_ > 0));
  }

  [[nodiscard]] FUSEJIT_DEVICE int groups() const { return groups_; }
  [[nodiscard]] FUSEJIT_DEVICE i64 first_group() const { return first_group_; }
  [[nodiscard]] FUSEJIT_DEVICE int group_of_run(int run) const {
    u32 column = offset_ + run * kRun;
    if (folded_lines() > 1) column -= divide(column, team_->line_length) * groups_;
    return lesser(static_cast<int>(column / C::kGroupWidth), groups_ - 1);
  }

  [[nodiscard]] FUSEJIT_DEVICE bool has_one_line_a_step() const { return lines_per_step_ * folded_lines() == 1; }
  [[nodiscard]] FUSEJIT_DEVICE bool has_run(int run) const { return run * kRun < count_; }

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
  [[nodiscard]] FUSEJIT_DEVICE int parts_in_group(int group) const {
    return lines_per_step_ * folded_lines() * parts_in_line(group);
  }
  [[nodiscard]] FUSEJIT_DEVICE int slot_in_group(int group, u32 i) const {
    if constexpr (kStridedAxis<C>) {
      const u32 column = i * (folded_lines() > 1 ? groups_ : packs_ * C::kPack) + group;
      return slot(static_cast<int>(column / C::kPack), static_cast<int>(column % C::kPack));
    } else if constexpr (!kWideGroups) {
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

  [[nodiscard]] FUSEJIT_DEVICE int samples_abreast() const { return kStridedAxis<C> ? 1 : team_->samples_abreast; }
  [[nodiscard]] FUSEJIT_DEVICE int folded_lines() const { return C::kMayFold ? team_->folded_lines : 1; }

  const TeamArguments* team_;
  int packs_;
  int lines_per_step_;
  i64 sample_;
  int offset_;
  int count_;
  int groups_;
  i64 first_group_;
  int lines_left_;
  u32 channel_;  // as in Place
  i64 first_element_;
  i64 step_elements_;
};

}  // namespace fusejit::kernels
