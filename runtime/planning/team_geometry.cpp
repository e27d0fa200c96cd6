#include "runtime/planning/team_geometry.hpp"

#include <algorithm>
#include <numeric>

#include "runtime/support/integers.hpp"

namespace fusejit::detail {
namespace {

using i64 = std::int64_t;
using kernels::kWarp;
using kernels::Link;

constexpr int kPortableCluster = 8;
constexpr int kSliceKb = 32;    // what a block should hold, when a cluster can be that large
constexpr int kMinSliceKb = 4;  // less is not worth a block of its own
constexpr int kClusterFitBlocks = 2;
constexpr int kSharedPercent = 86;     // of an SM's shared memory; loads in flight need the rest as L1
constexpr int kReservedShared = 1024;  // the driver's, in each block
constexpr int kCooperativeBlocks = 2;
constexpr int kStepsPerThread = 8;
constexpr int kTileBytes = 128;
constexpr int kCooperativeTileBytes = 256;
constexpr int kMostMailboxBytes = 4096;
constexpr int kFillPercent = 90;
constexpr int kMaxTeams = 1 << 27;

// What teams are formed for.
struct Work {
  i64 units = 0;
  i64 unit_bytes = 0;    // to hold between passes
  int header_bytes = 0;  // of shared memory, ahead of the held packs
  int mailbox_bytes = 0;
  bool invariant = false;  // the team must depend on the unit's size alone
};

struct Teams {
  Link link = Link::none;
  i64 members = 1;
  i64 count = 0;
  i64 hold_bytes = 0;  // that each block may use
};

i64 hold_bytes(const Capacity& capacity, int blocks_per_sm, const Work& work) {
  const i64 share = i64{capacity.shared_per_sm} * kSharedPercent / 100 / blocks_per_sm - kReservedShared;
  return std::max<i64>(std::min<i64>(share, capacity.shared_per_block) - work.header_bytes, 0);
}

// Teams that each fit in a cluster, if that holds the units whole and keeps the GPU busy.
std::optional<Teams> cluster_teams(const Plan& plan, const Work& work, const Capacity& capacity) {
  const i64 largest = plan.target.has_clusters() ? kPortableCluster : 1;
  i64 members = std::min(power_of_two_above(divide_up(work.unit_bytes, kSliceKb << 10)), largest);
  const i64 room = hold_bytes(capacity, kClusterFitBlocks, work);
  if (!work.invariant) {
    while (members < largest && work.units * members * 100 < i64{capacity.sms} * kFillPercent &&
           work.unit_bytes / members >= 2 * (kMinSliceKb << 10)) {
      members *= 2;
    }
    const i64 slice = work.unit_bytes / members;
    if (slice > room || (slice > 2 * (kSliceKb << 10) && 2 * work.units * members <= capacity.sms)) return std::nullopt;
  }
  return Teams{members > 1 ? Link::cluster : Link::none, members, std::min<i64>(work.units, kMaxTeams), room};
}

// All the blocks that can be resident, in as many teams as can each hold a unit.
Teams cooperative_teams(const Work& work, const Capacity& capacity) {
  const int blocks_per_sm = std::clamp(capacity.blocks_per_sm, 1, kCooperativeBlocks);
  const i64 scratch_per_block = 2 * work.mailbox_bytes + 4 * kernels::kCounterStride;
  const i64 blocks = std::min(i64{blocks_per_sm} * capacity.sms,
                              static_cast<i64>(kMaxScratchBytes - kScratchAlignment) / scratch_per_block);
  const i64 room = hold_bytes(capacity, blocks_per_sm, work);
  const i64 most = std::clamp<i64>(blocks * room / std::max<i64>(work.unit_bytes, 1), 1, std::min(work.units, blocks));

  // A round takes as long as a block's slice, plus about a slice of kSliceKb for the exchange.
  const auto cost = [&](i64 count) {
    return divide_up(work.units, count) * (work.unit_bytes / (blocks / count) + (kSliceKb << 10));
  };
  i64 count = most;
  for (i64 fewer = most - 1; fewer >= std::max<i64>(most - 8, 1); --fewer)
    count = cost(fewer) < cost(count) ? fewer : count;
  const i64 members = std::clamp<i64>(work.unit_bytes / (kMinSliceKb << 10), 1, blocks / count);
  return {members > 1 ? Link::scratch : Link::none, members, count, room};
}

// Expects the slice and the steps in `team`.
Geometry lay_out(const Plan& plan, const Variant& variant, const Work& work, const Teams& teams, int threads,
                 kernels::TeamArguments& team) {
  const i64 step_bytes = i64{threads} * plan.held_pack_bytes;
  const i64 fitting = teams.hold_bytes / step_bytes;
  team.members = make_divisor(teams.members);
  team.units = work.units;
  team.teams = static_cast<int>(teams.count);
  team.held_steps = static_cast<int>(team.steps <= fitting ? team.steps : fitting / variant.packs * variant.packs);
  team.mailbox_bytes = work.mailbox_bytes;
  team.held_offset = work.header_bytes;
  team.link = teams.link;

  Geometry geometry{.blocks = teams.count * teams.members,
                    .threads = threads,
                    .shared_bytes = static_cast<int>(work.header_bytes + team.held_steps * step_bytes),
                    .cluster = teams.link == Link::cluster ? static_cast<int>(teams.members) : 1};
  if (teams.link == Link::scratch) {
    geometry.counter_bytes = teams.count * kernels::kCounterStride * sizeof(kernels::u32);
    geometry.mailbox_bytes = geometry.blocks * 2 * work.mailbox_bytes;
  }
  return geometry;
}

int threads_for(const Plan& plan, const Variant& variant, i64 packs, i64 least) {
  if (plan.block_pinned) return variant.block;
  return static_cast<int>(
      std::min<i64>(round_up(std::max(divide_up(packs, kStepsPerThread), least), kWarp), variant.block));
}

// The candidates for a tile: multiples of the narrowest, which is whole groups and whole packs.
class Tiles {
 public:
  Tiles(const Plan& plan, const Variant& variant, i64 samples, i64 lines, i64 columns)
      : plan_(plan),
        block_(variant.block),
        samples_(samples),
        lines_(lines),
        line_packs_(std::max<i64>(divide_up(columns, plan.pack), 1)),
        step_(std::lcm<i64>(plan.group_width, plan.pack) / plan.pack) {}

  // The narrowest of at least `bytes` a line, as far as a block allows.
  [[nodiscard]] i64 at_least(i64 bytes) const {
    const i64 most_groups = kMostMailboxBytes / plan_.statistic_bytes;
    const i64 limit = std::min<i64>(block_, most_groups * plan_.group_width / plan_.pack) / step_ * step_;
    const i64 packs = std::min(round_up(divide_up(bytes, plan_.held_pack_bytes), step_), std::max(limit, step_));
    return round_up(divide_up(line_packs_, per_sample(packs)), step_);  // as many tiles, but even
  }

  [[nodiscard]] i64 per_sample(i64 packs) const { return divide_up(line_packs_, packs); }
  [[nodiscard]] i64 groups(i64 packs) const { return packs * plan_.pack / plan_.group_width; }
  [[nodiscard]] int run_bytes(int threads) const { return threads * plan_.runs() * plan_.statistic_bytes; }

  [[nodiscard]] Work work(i64 packs, int threads) const {
    const auto mailbox = static_cast<int>(round_up(groups(packs) * plan_.statistic_bytes, 32));
    const auto normalizers = static_cast<int>(round_up(groups(packs) * 3 * plan_.real_bytes, 32));
    return {.units = samples_ * per_sample(packs),
            .unit_bytes = lines_ * packs * plan_.held_pack_bytes,
            .header_bytes = run_bytes(threads) + 2 * mailbox + normalizers,
            .mailbox_bytes = mailbox};
  }

 private:
  const Plan& plan_;
  int block_;
  i64 samples_;
  i64 lines_;
  i64 line_packs_;
  i64 step_;
};

}  // namespace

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
  args.row_parts = make_divisor(divide_up(line, plan.pack));
  const i64 packs = lines * args.row_parts.value;

  const int mailbox = 4 * plan.real_bytes;
  args.team.mailbox_offset = variant.block / kWarp * mailbox;
  const Work work{.units = sizes.outer * groups,
                  .unit_bytes = packs * plan.held_pack_bytes,
                  .header_bytes = args.team.mailbox_offset + 2 * mailbox,
                  .mailbox_bytes = mailbox,
                  .invariant = !sizes.channels_last && lines * line <= kMaxInvariantWidth};
  const std::optional<Teams> clustered = cluster_teams(plan, work, capacity);
  const Teams teams = clustered ? *clustered : cooperative_teams(work, capacity);

  args.team.units_per_sample = make_divisor(groups);
  args.team.slice = round_up(divide_up(packs, teams.members), kWarp);
  const int threads = threads_for(plan, variant, args.team.slice, 1);
  args.team.steps = static_cast<int>(divide_up(args.team.slice, threads));
  return lay_out(plan, variant, work, teams, threads, args.team);
}

Geometry columns_geometry(const Plan& plan, const Variant& variant, const Sizes& sizes, const Capacity& capacity,
                          kernels::Arguments& args) {
  args.rows = sizes.channels_last ? sizes.spatial : sizes.channels;
  args.columns = sizes.channels_last ? sizes.channels : sizes.spatial;
  const i64 lines = args.rows;
  const Tiles tiles(plan, variant, sizes.outer, lines, args.columns);

  // Short columns get wide tiles, so that a block has enough to do, as long as there are enough tiles.
  const i64 slice_bytes =
      std::min<i64>(kSliceKb << 10, sizes.elements() / plan.pack * plan.held_pack_bytes / capacity.sms);
  i64 packs = tiles.at_least(std::max<i64>(kTileBytes, slice_bytes / std::max<i64>(lines, 1)));
  std::optional<Teams> teams = cluster_teams(plan, tiles.work(packs, variant.block), capacity);
  if (!teams) {
    packs = tiles.at_least(kCooperativeTileBytes);
    teams = cooperative_teams(tiles.work(packs, variant.block), capacity);
  }

  args.row_parts = make_divisor(packs);
  args.team.units_per_sample = make_divisor(tiles.per_sample(packs));
  args.team.slice = divide_up(lines, teams->members);
  const int threads = threads_for(plan, variant, args.team.slice * packs, packs);
  args.team.steps = static_cast<int>(divide_up(args.team.slice, threads / packs));
  args.team.mailbox_offset = tiles.run_bytes(threads);
  args.lanes_log2 = floor_log2(std::clamp<i64>(threads / tiles.groups(packs), 1, kWarp));
  return lay_out(plan, variant, tiles.work(packs, threads), *teams, threads, args.team);
}

}  // namespace fusejit::detail
