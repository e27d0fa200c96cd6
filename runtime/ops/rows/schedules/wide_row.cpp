// Any row or group, in the shared memory of a team.
#include "runtime/ops/rows/teams.hpp"

namespace fusejit::detail::rows {
namespace {

// Whether a line may start within one of the tensor's packs: see in_ragged_line() in ops/rows/wide_row.cuh.
bool is_cut_at_packs(const Plan& plan, i64 length) {
  return plan.view == View::channels_first && !is_whole(length, plan);
}

// A ragged channels-first line may have a short pack at each end.
i64 packs_in_line(const Plan& plan, i64 length) {
  return divide_up(is_cut_at_packs(plan, length) ? length + plan.pack - 1 : length, plan.pack);
}

}  // namespace

std::optional<Geometry> wide_row_grid(const Plan& plan, const Sizes& sizes, bool aligned, const Capacity& capacity,
                                      kernels::Arguments& args) {
  const i64 adjacent = plan.view == View::channels_first ? sizes.spatial : sizes.channels;
  const KernelPlan& kernel = plan.kernel_for(Schedule::wide_row, aligned && is_whole(adjacent, plan));
  i64 lines = 1;
  i64 line = sizes.channels;
  i64 groups = 1;
  if (kernel.view != View::trailing) {
    groups = sizes.channels / plan.group_width;
    lines = sizes.channels_last ? sizes.spatial : plan.group_width;
    line = sizes.channels_last ? plan.group_width : sizes.spatial;
    args.rows = lines;
    if (!sizes.channels_last) args.columns = line;
  }
  args.line_chunks = make_divisor(packs_in_line(plan, line));
  const i64 packs = lines * args.line_chunks.value;

  const Work work{.units = sizes.outer * groups,
                  .unit_bytes = packs * plan.held_pack_bytes,
                  .mailbox_bytes = plan.largest_part_bytes,
                  .local_mailboxes = 2,
                  .part_bytes = plan.largest_part_bytes};
  const bool batch_invariant = kernel.view == View::trailing && line <= kMaxInvariantWidth;
  std::optional<Teams> chosen;
  if (batch_invariant) {
    // By the row's size alone, so that the order of its sums does not depend on the number of rows.
    chosen = many_waves(plan, kernel, work, capacity, fit::kRowSliceBytes, kPortableCluster);
  } else if (const i64 share = work.bytes_per_sm(capacity);
             share < fit::kSmallBlocksFromBytes || share > fit::kSmallBlocksUpToBytes) {
    chosen = one_wave(plan, kernel, work, capacity);
  }
  if (!chosen) chosen = many_waves_that_fit(plan, kernel, work, capacity);
  Teams teams = chosen ? *chosen : scratch_teams(plan, kernel, work, capacity);
  // A ragged line's packs all pass through registers, so it takes more threads to keep enough loads in flight.
  if (is_cut_at_packs(plan, line) && plan.pack <= fit::kLongestLatencyBoundPack) {
    teams.trips = std::min(teams.trips, fit::kSomeTrips);
  }

  args.team.units_per_sample = make_divisor(groups);
  const i64 slice = round_up(divide_up(packs, teams.members), kWarp);
  args.team.slice_length = slice;
  int threads = threads_for(plan, teams, slice, 1);
  if (teams.link == Link::grid && !plan.block_pinned()) {
    // Fewer threads with whole batches are faster, if the slice still fits.
    const i64 trips = round_up(divide_up(slice, threads), kernel.packs);
    const i64 fewer = round_up(divide_up(slice, std::max<i64>(trips, 1)), kWarp);
    if (fewer > 0 && trips * fewer * plan.held_pack_bytes <= room_to_hold(work, teams, capacity)) {
      threads = static_cast<int>(fewer);
    }
  }
  args.team.trip_length = make_divisor(threads);
  args.team.trips = static_cast<int>(divide_up(slice, threads));
  return lay_out(plan, kernel, work, teams, threads, capacity, args.team);
}

bool has_countable_groups(const Plan& plan, const Sizes& sizes) {
  // The kernel counts a group's packs in 31 bits, and steps a little past the last.
  constexpr i64 kMaxUnitPacks = (i64{1} << 31) - (i64{1} << 20);
  const i64 packs = sizes.channels_last ? sizes.spatial * packs_in_line(plan, plan.group_width)
                                        : plan.group_width * packs_in_line(plan, sizes.spatial);
  return plan.schedule != Schedule::wide_row || packs <= kMaxUnitPacks;
}

}  // namespace fusejit::detail::rows
