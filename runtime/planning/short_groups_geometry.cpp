#include "runtime/planning/short_groups_geometry.hpp"

#include <algorithm>

#include "runtime/support/integers.hpp"

namespace fusejit::detail {
namespace {

using kernels::kWarp;

constexpr int kSpanBytes = 16 << 10;
constexpr int kFewGroupsPerSm = 8;
constexpr int kValuesPerLane = 16;

}  // namespace

bool has_short_groups(const Plan& plan, const Sizes& sizes, const Capacity& capacity) {
  const std::int64_t length = plan.group_width * sizes.spatial;
  const std::int64_t sample = sizes.channels * sizes.spatial;
  if (length == 0 || length > kLongestShortGroup || sample > kMaxWidth || sample % plan.pack != 0) return false;
  const std::int64_t pack_bytes = plan.held_pack_bytes;
  const bool worth_a_block = sizes.spatial % plan.pack == 0 && 2 * length * pack_bytes / plan.pack >= kLeastBlockBytes;
  return !worth_a_block && sizes.outer * sizes.channels >= plan.group_width * kFewGroupsPerSm * capacity.sms &&
         plan.runs_in_whole_packs(length) * length / plan.pack * pack_bytes <= 2 * kSpanBytes;
}

Geometry short_groups_geometry(const Plan& plan, const Variant& variant, const Sizes& sizes, const Capacity& capacity,
                               kernels::Arguments& args) {
  const std::int64_t length = plan.group_width * sizes.spatial;
  const std::int64_t bytes = length * plan.held_pack_bytes / plan.pack + plan.normalizer_bytes;
  const std::int64_t least = plan.runs_in_whole_packs(length);
  kernels::TeamArguments& team = args.team;
  team.units = sizes.outer * sizes.channels / plan.group_width;
  const std::int64_t wanted = std::min<std::int64_t>(kSpanBytes / bytes, team.units / kFewGroupsPerSm / capacity.sms);
  team.slice = std::max(wanted / least * least, least);
  team.group_length = make_divisor(length);
  team.sample_length = make_divisor(sizes.channels * sizes.spatial);
  team.steps = static_cast<int>(divide_up(team.slice * length / plan.pack, variant.block));
  team.held_steps = team.prefetched_steps = team.steps;
  team.held_offset = static_cast<int>(round_up(team.slice * plan.normalizer_bytes, 32));
  team.line_length = make_divisor(sizes.spatial);
  // Lanes that sum different groups often meet in one bank, so a group has two if it can.
  args.lanes_log2 =
      floor_log2(std::clamp<std::int64_t>(length / kValuesPerLane, std::min<std::int64_t>(length, 2), kWarp));
  return {.blocks = divide_up(team.units, team.slice),
          .threads = variant.block,
          .shared_bytes = team.held_offset + team.steps * variant.block * plan.held_pack_bytes};
}

}  // namespace fusejit::detail
