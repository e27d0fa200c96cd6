// A block's slice of a tile: some adjacent columns, down the lines of a sample. A thread keeps the same columns on
// every line, so accesses stay wide however narrow a group is.
//
// Two kinds of tile are as wide as whole lines:
//
// Samples abreast. A channels-last sample of 4 pixels gives a block too little to move. So the tile holds several
// samples side by side, as if each line had the channels of all of them.
//
// Folded lines. Lines of 3 values are never aligned, but 8 of them together are 3 whole packs of 8. So the tile treats
// 8 adjacent lines of a strided axis as one line of 24. Its columns 0, 3, 6 and so on then belong to one group.
// Channels last, 4 pixels of 130 channels make a line of 65 packs, in which each group comes four times.
#pragma once

#include <fusejit/reduce.cuh>

namespace fusejit::kernels {

template <class C>
class Tile {
 public:
  // layout.cuh explains runs and parts.
  static constexpr int kRuns = runs_in_pack(C::kPack, C::kGroupWidth);
  static constexpr int kParts = parts_in_pack(C::kPack, C::kGroupWidth);
  static constexpr int kRun = C::kPack / kRuns;  // columns in a run
  static constexpr int kRunsPerGroup = C::kGroupWidth / kRun;
  // A thread joins its runs into two parts, one for each group that its pack may lie in.
  static constexpr bool kWideGroups = (C::kGroupWidth > C::kPack) && kRuns > 1;
  static_assert(kRuns == C::kRuns);

  FUSEJIT_DEVICE Tile(const Arguments& args, i64 unit, int member)
      : team_(&args.team),
        packs_(static_cast<int>(args.line_chunks.value)),
        lines_per_trip_(static_cast<int>(divide(static_cast<u32>(arch::block_threads()), args.line_chunks))),
        sample_(divide(unit, args.team.units_per_sample)) {
    const auto line = static_cast<int>(divide(static_cast<u32>(arch::thread_index()), args.line_chunks));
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
    count_ = pack_count<C>(columns_left - offset_, line < lines_per_trip_);
    groups_ = static_cast<int>(lesser<i64>(columns_left, width)) / C::kGroupWidth;
    const auto first_line = static_cast<u32>(member * args.team.member_lines) + line;
    const auto end_line = static_cast<u32>(lesser(args.rows, first_line - line + args.team.slice_length));
    lines_left_ = count_ > 0 ? static_cast<int>(end_line - first_line) : 0;
    channel_ = C::kStridedAxis ? first_line : static_cast<u32>(column);
    if (folded_lines() > 1) {
      groups_ = static_cast<int>(team_->line_length.value) / C::kGroupWidth;
      first_group_ = sample_ * groups_;
      if constexpr (C::kStridedAxis) channel_ = channel_ * width + offset_;
    }
    first_element_ = (sample_ * args.rows + first_line) * args.columns + column;
    trip_elements_ = trip_lines() * args.columns;
  }

  // The thread's pack in a trip.
  FUSEJIT_DEVICE Place<C> operator()(int trip) const {
    const int lines = trip * trip_lines();
    const int channels_a_line = folded_lines() > 1 ? packs_ * C::kPack : 1;
    return sample_place<C>(sample_, channel_ + (C::kStridedAxis ? lines * channels_a_line : 0),
                           first_element_ + static_cast<u32>(trip) * trip_elements_,
                           lines < lines_left_ ? (C::kAligned ? C::kPack : count_) : 0,
                           lane_index() > 0 && offset_ > 0 && (C::kStridedAxis || channel_ > 0));
  }

  // Makes that trip the first.
  FUSEJIT_DEVICE void advance(int trip) {
    const Place<C> place = (*this)(trip);
    channel_ = place.channel;
    first_element_ = place.column;
    lines_left_ -= trip * trip_lines();
  }

  [[nodiscard]] FUSEJIT_DEVICE int own_trips() const {
    return static_cast<int>(divide(static_cast<u32>(greater(lines_left_, 0) + trip_lines() - 1), team_->trip_length));
  }
  [[nodiscard]] FUSEJIT_DEVICE int groups() const { return groups_; }
  [[nodiscard]] FUSEJIT_DEVICE i64 first_group() const { return first_group_; }
  [[nodiscard]] FUSEJIT_DEVICE int folded_lines() const { return C::kMayFold ? team_->folded_lines : 1; }

  // Counted from the tile's first. A run past the tensor's edge gets the last.
  [[nodiscard]] FUSEJIT_DEVICE int group_of_run(int run) const {
    u32 column = offset_ + run * kRun;
    if (folded_lines() > 1) column -= divide(column, team_->line_length) * groups_ * C::kGroupWidth;
    return lesser(static_cast<int>(column / C::kGroupWidth), groups_ - 1);
  }

  // Then a thread is the only one of its block to read its columns.
  [[nodiscard]] FUSEJIT_DEVICE bool has_one_line_a_trip() const { return lines_per_trip_ * folded_lines() == 1; }
  [[nodiscard]] FUSEJIT_DEVICE bool has_run(int run) const { return run * kRun < count_; }

  // Joins the thread's runs into its parts.
  template <class Part>
  [[nodiscard]] FUSEJIT_DEVICE Array<Part, kParts> parts_of(const Array<Part, kRuns>& runs) const {
    if constexpr (!kWideGroups) {
      return runs;
    } else {
      const int leading = kRunsPerGroup - offset_ % C::kGroupWidth / kRun;  // the runs in the pack's first group
      Array<Part, kParts> parts{centered(runs[0]), centered(runs[kRuns - 1])};
#pragma unroll
      for (int run = 1; run < kRuns; ++run) {
        if (run < leading) parts[0] = merged(parts[0], runs[run]);
        if (run >= leading && run < kRuns - 1) parts[1] = merged(parts[1], runs[run]);
      }
      return parts;
    }
  }

  // Where a thread's part lies in shared memory: all threads' first parts, then their second ones, and so on. A spare
  // slot after each such list keeps one thread's parts out of one bank, since a warp may read those together.
  FUSEJIT_DEVICE static int slot(int thread, int part) { return part * (arch::block_threads() + 1) + thread; }

  // A group's parts are in slot_in_group(group, i), for each i below parts_in_group(group). They come line by line.
  // In folded pixels, `group` counts on from one pixel into the next.
  [[nodiscard]] FUSEJIT_DEVICE int parts_in_group(int group) const {
    return lines_per_trip_ * (C::kStridedAxis ? folded_lines() : 1) * parts_in_line(group);
  }
  [[nodiscard]] FUSEJIT_DEVICE int slot_in_group(int group, u32 i) const {
    if constexpr (C::kStridedAxis) {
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

  [[nodiscard]] FUSEJIT_DEVICE int trip_lines() const { return static_cast<int>(team_->trip_length.value); }

  [[nodiscard]] FUSEJIT_DEVICE int samples_abreast() const {
    return C::kStridedAxis || C::kMayFold ? 1 : team_->samples_abreast;
  }

  const TeamArguments* team_;
  int packs_;           // in a line of the tile
  int lines_per_trip_;  // that the block's threads cover
  i64 sample_;          // the thread's
  int offset_;          // of the thread's pack from the tile's left edge, in elements
  int count_;           // the elements of that pack that exist
  int groups_;          // in the tile
  i64 first_group_;     // of the tile, among all of the tensor's
  int lines_left_;      // from the thread's first line to the end of the block's slice
  u32 channel_;         // of the first trip's Place
  i64 first_element_;   // of the first trip's pack, in the tensor
  i64 trip_elements_;   // from one trip's pack to the next
};

}  // namespace fusejit::kernels
