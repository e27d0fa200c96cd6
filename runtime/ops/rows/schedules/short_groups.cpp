// Many channels-first groups that are too short to be worth a block each.
#include "runtime/ops/rows/schedules.hpp"

namespace fusejit::detail::rows {
namespace {

// Whether the schedule can take a launch of these sizes, and is faster than a team for each group.
bool has_short_groups(const Plan& plan, const Sizes& sizes, const Capacity& capacity) {
  const std::int64_t length = plan.group_width * sizes.spatial;
  const std::int64_t sample = sizes.channels * sizes.spatial;
  if (length == 0 || length > fit::kLongestShortGroup || sample > kMaxWidth || sample % plan.pack != 0) return false;
  const std::int64_t pack_bytes = plan.held_pack_bytes;
  // A group of whole packs that reads and writes enough is faster with a block to itself.
  const bool worth_a_block =
      sizes.spatial % plan.pack == 0 && 2 * length * pack_bytes / plan.pack >= fit::kLoneGroupBytes;
  return !worth_a_block && sizes.outer * sizes.channels >= plan.group_width * fit::kFewGroupsPerSm * capacity.sms &&
         runs_in_whole_packs(length, plan.pack) * length / plan.pack * pack_bytes <= fit::kMostSpanBytes;
}

}  // namespace

// `sizes` leave out the axes that are -1, and so are the least that a launch can have.
void plan_short_groups(Plan& plan, const Sizes& sizes) {
  const bool fills_words = plan.pack * plan.x_bytes >= kRegisterBytes;  // or shared memory would have gaps
  if (!fills_words || plan.group_width * sizes.spatial > fit::kLongestShortGroup) return;
  plan.kernels.push_back({.schedule = Schedule::short_groups,
                          .variant = Variant::aligned,
                          .view = View::short_lines,
                          .block = plan.block_or(fit::kShortGroupsBlock),
                          .packs = 1,
                          .aligned = true});
}

std::optional<Geometry> short_groups_grid(const Plan& plan, const Sizes& sizes, bool aligned, const Capacity& capacity,
                                          kernels::Arguments& args) {
  if (!aligned || !has_short_groups(plan, sizes, capacity)) return std::nullopt;
  const KernelPlan& kernel = plan.kernel_for(Schedule::short_groups, true);
  const std::int64_t length = plan.group_width * sizes.spatial;
  const std::int64_t bytes = length * plan.held_pack_bytes / plan.pack + plan.norm.result_bytes;
  // A block starts at a whole pack, so it takes a multiple of this many groups.
  const std::int64_t least = runs_in_whole_packs(length, plan.pack);
  kernels::TeamArguments& team = args.team;
  team.units = sizes.outer * sizes.channels / plan.group_width;
  const std::int64_t wanted = std::min<std::int64_t>((fit::kSpanBytes + bytes * 3 / 4) / bytes,
                                                     team.units / fit::kFewGroupsPerSm / capacity.sms);
  team.slice_length = std::max(wanted / least * least, least);
  args.team.group_length = make_divisor(length);
  args.team.sample_length = make_divisor(sizes.channels * sizes.spatial);
  team.trips = static_cast<int>(divide_up(team.slice_length * length / plan.pack, kernel.block));
  team.held_trips = team.prefetched_trips = team.trips;
  team.held_offset = static_cast<int>(round_up(team.slice_length * plan.norm.result_bytes, kSharedAlignment));
  args.team.line_length = make_divisor(sizes.spatial);
  // Lanes that sum different groups often meet in one bank, so a group has two if it can.
  args.lanes_log2 =
      floor_log2(std::clamp<std::int64_t>(length / fit::kValuesPerLane, std::min<std::int64_t>(length, 2), kWarp));
  return plan.grid_of(kernel, divide_up(team.units, team.slice_length),
                      team.held_offset + team.trips * kernel.block * plan.held_pack_bytes);
}

}  // namespace fusejit::detail::rows
