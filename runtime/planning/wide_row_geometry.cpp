#include "runtime/planning/wide_row_geometry.hpp"

#include <algorithm>

#include "runtime/planning/teams.hpp"
#include "runtime/support/integers.hpp"

namespace fusejit::detail {
namespace {

using i64 = std::int64_t;
using kernels::kWarp;
using kernels::Link;

}  // namespace

std::int64_t packs_in_line(const Plan& plan, std::int64_t length) {
  const bool short_start = plan.view == View::channels_first && (length & (plan.pack - 1)) != 0;
  return divide_up(short_start ? length + plan.pack - 1 : length, plan.pack);
}

Geometry wide_row_geometry(const Plan& plan, const Variant& variant, const Sizes& sizes, const Capacity& capacity,
                           kernels::Arguments& args) {
  i64 lines = 1;
  i64 line = sizes.channels;
  i64 groups = 1;
  if (plan.view != View::trailing) {
    groups = sizes.channels / plan.group_width;
    lines = sizes.channels_last ? sizes.spatial : plan.group_width;
    line = sizes.channels_last ? plan.group_width : sizes.spatial;
    args.rows = lines;
    if (!sizes.channels_last) args.columns = line;
  }
  args.row_parts = make_divisor(packs_in_line(plan, line));
  const i64 packs = lines * args.row_parts.value;

  const Work work{.units = sizes.outer * groups,
                  .unit_bytes = packs * plan.held_pack_bytes,
                  .mailbox_bytes = 4 * plan.real_bytes,
                  .local_mailboxes = 2,
                  .part_bytes = 4 * plan.real_bytes};
  const bool batch_invariant = plan.view == View::trailing && line <= kMaxInvariantWidth;
  std::optional<Teams> chosen;
  if (batch_invariant) {
    // By the row's size alone. One that is only just past a power of two does not halve its slices.
    chosen = many_waves(plan, variant, work, (kSliceKb << 10) * 5 / 4, kPortableCluster);
  } else if (const i64 share = work.bytes_per_sm(capacity); share < (16 << 10) || share > (48 << 10)) {
    // In between, small blocks are faster, because the next kernel's can start beside them.
    chosen = one_wave(plan, variant, work, capacity);
  }
  if (!chosen) chosen = many_waves_that_fit(plan, variant, work, capacity);
  const Teams teams = chosen ? *chosen : scratch_teams(plan, variant, work, capacity);

  args.team.units_per_sample = make_divisor(groups);
  args.team.slice = round_up(divide_up(packs, teams.members), kWarp);
  int threads = threads_for(plan, teams, args.team.slice, 1);
  if (teams.link == Link::grid && !plan.block_pinned()) {
    // Fewer threads with whole batches are faster, if the slice still fits.
    const i64 steps = round_up(divide_up(args.team.slice, threads), variant.packs);
    const i64 fewer = round_up(divide_up(args.team.slice, std::max<i64>(steps, 1)), kWarp);
    if (fewer > 0 && steps * fewer * plan.held_pack_bytes <= room_to_hold(work, teams, capacity)) {
      threads = static_cast<int>(fewer);
    }
  }
  args.team.steps = static_cast<int>(divide_up(args.team.slice, threads));
  return lay_out(plan, variant, work, teams, threads, capacity, args.team);
}

}  // namespace fusejit::detail
