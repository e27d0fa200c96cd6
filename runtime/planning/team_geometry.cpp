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

constexpr int kSliceKb = 32;             // for each block, when there are many waves of them
constexpr int kLargestEvenSliceKb = 64;  // more leaves SMs idle, unless there are many waves
constexpr int kSmallestSliceKb = 8;
constexpr int kReservedShared = 1024;  // the driver's, in each block
constexpr int kExchangeKb = 64;        // what a block could move in the time of a grid's exchange
constexpr int kPrefetchKbPerSm = 32;
constexpr int kStaggerBytesPerCycle = 10;  // spreads the teams' starts over about two thirds of a round
constexpr int kTwoLaunchKbPerSm = 128;     // a tensor that is no larger stays in L2
constexpr int kFewTeams = 4;
constexpr int kFewSteps = 4;
constexpr int kSomeSteps = 8;
constexpr int kManySteps = 16;
constexpr int kManyWaveThreads = 256;
constexpr int kSectorBytes = 32;
constexpr int kNarrowTileBytes = 64;
constexpr int kTileBytes = 128;
constexpr int kScratchTileBytes = 256;
constexpr int kWideTileBytes = 512;
constexpr int kMostMailboxBytes = 2048;

// What teams are formed for.
struct Work {
  i64 units = 0;
  i64 unit_bytes = 0;  // to hold between passes
  int mailbox_bytes = 0;
  int local_mailboxes = 0;  // for each member, when they are in shared memory
  int part_bytes = 0;       // of shared memory for each warp and one spare thread, to reduce within the block
  int normalizer_bytes = 0;

  [[nodiscard]] i64 bytes_per_sm(const Capacity& capacity) const { return units * unit_bytes / capacity.sms; }
  [[nodiscard]] bool is_large(const Capacity& capacity) const {
    return bytes_per_sm(capacity) > capacity.shared_per_sm;
  }
};

struct Teams {
  Link link = Link::none;
  i64 members = 1;
  i64 count = 0;
  int blocks_per_sm = 1;  // that must have room
  int most_threads = 0;
  int steps = kFewSteps;  // for a thread: few where latency counts, and many where the reduction's fixed cost does
  i64 cost = 0;           // of a cooperative launch: see grid_cost()
};

// Sets the offsets into shared memory, and returns the bytes that are left for held packs.
i64 divide_shared(const Work& work, const Teams& teams, int threads, const Capacity& capacity,
                  kernels::TeamArguments& team) {
  const i64 local_members = teams.link >= Link::grid ? 0 : teams.members;
  team.parts_offset =
      static_cast<int>(kernels::kSignalBytes + local_members * work.local_mailboxes * work.mailbox_bytes);
  team.normalizers_offset =
      team.parts_offset +
      static_cast<int>(round_up(i64{threads / kWarp} * work.part_bytes + work.part_bytes / kWarp, 32));
  team.held_offset = team.normalizers_offset + work.normalizer_bytes;
  const i64 share = i64{capacity.shared_per_sm} / teams.blocks_per_sm - kReservedShared;
  return std::max<i64>(std::min<i64>(share, capacity.shared_per_block) - team.held_offset, 0);
}

i64 room_to_hold(const Work& work, const Teams& teams, const Capacity& capacity) {
  kernels::TeamArguments unused{};
  return divide_shared(work, teams, teams.most_threads, capacity, unused);
}

int most_threads(const Plan& plan, const Variant& variant, const Work& work, int wanted) {
  return plan.block_pinned() ? variant.block
                             : std::min({wanted, variant.block, kMaxRunBytes / work.part_bytes * kWarp});
}

Link link_of_cluster(i64 members) { return members > 1 ? Link::cluster : Link::none; }

// An SM for each block, and as many blocks as that allows.
std::optional<Teams> one_wave(const Plan& plan, const Variant& variant, const Work& work, const Capacity& capacity) {
  i64 members = std::clamp<i64>(work.unit_bytes / (kSmallestSliceKb << 10), 1, kLargestCluster);
  while (members > 0 && work.units > capacity.clusters[members]) --members;
  if (members == 0) return std::nullopt;
  const Teams teams{link_of_cluster(members), members, work.units, 1, most_threads(plan, variant, work, variant.block)};
  const i64 slice = work.unit_bytes / members;
  return slice <= std::min<i64>(kLargestEvenSliceKb << 10, room_to_hold(work, teams, capacity)) ? std::optional(teams)
                                                                                                : std::nullopt;
}

// Several blocks on each SM, so that some read while others write.
Teams many_waves(const Plan& plan, const Variant& variant, const Work& work, i64 slice_bytes, int largest_cluster) {
  const i64 members = std::min<i64>(power_of_two_above(divide_up(work.unit_bytes, slice_bytes)),
                                    plan.target.has_clusters() ? largest_cluster : 1);
  return {link_of_cluster(members),
          members,
          work.units,
          2,
          most_threads(plan, variant, work, kManyWaveThreads),
          kManySteps};
}

std::optional<Teams> many_waves_that_fit(const Plan& plan, const Variant& variant, const Work& work,
                                         const Capacity& capacity) {
  const bool large = work.is_large(capacity);
  // A smaller tensor is cut into about three slices for each SM.
  const i64 wanted = large ? kSliceKb << 10 : std::clamp<i64>(work.bytes_per_sm(capacity) / 3, 10 << 10, 20 << 10);
  // The largest clusters schedule badly unless there are many, and only group norms gain from them.
  const bool many = plan.statistic_bytes > plan.real_bytes && plan.view != View::trailing &&
                    capacity.clusters[kLargestCluster] > 0 && 2 * work.units * kLargestCluster >= 5 * i64{capacity.sms};
  for (const int largest : {many && !large ? kLargestCluster : kPortableCluster, many ? kLargestCluster : 0}) {
    if (largest == 0) break;
    Teams teams = many_waves(plan, variant, work, wanted, largest);
    const i64 slice = work.unit_bytes / teams.members;
    const bool strided_axis = plan.schedule == Schedule::columns && plan.view == View::channels_first;
    if (!large || strided_axis) teams.steps = slice > wanted || large ? kSomeSteps : kFewSteps;
    const bool uneven = slice > (kLargestEvenSliceKb << 10) &&
                        (largest > kPortableCluster || work.units * teams.members < 4 * i64{capacity.sms});
    if (!uneven && slice <= room_to_hold(work, teams, capacity)) return teams;
  }
  return std::nullopt;
}

// The time that teams of a cooperative launch take, in bytes that a block could copy meanwhile.
i64 grid_cost(const Work& work, i64 teams, i64 members) {
  return divide_up(work.units, teams) * (work.unit_bytes / members + (kExchangeKb << 10));
}

// Teams that meet in scratch memory. A tensor that stays in L2 is cheapest to read twice, in two launches.
// A larger one is read once, by all the blocks that can be resident, in as many teams as can each hold a unit.
Teams scratch_teams(const Plan& plan, const Variant& variant, const Work& work, const Capacity& capacity) {
  Teams teams{.link = Link::grid,
              .blocks_per_sm = std::min(capacity.blocks_per_sm, 2),
              .most_threads = most_threads(plan, variant, work, variant.block)};
  const i64 scratch_per_block = 2 * work.mailbox_bytes + 4 * kernels::kCounterStride;
  const i64 blocks = std::min(i64{teams.blocks_per_sm} * capacity.sms,
                              static_cast<i64>(kMaxScratchBytes - kScratchAlignment) / scratch_per_block);

  // A tensor that only just overflows shared memory would take two rounds that each leave it half empty.
  const i64 share = work.bytes_per_sm(capacity);
  const bool reread = share <= (kTwoLaunchKbPerSm << 10) ||
                      (8 * share > 7 * i64{capacity.shared_per_sm} && 4 * share <= 5 * i64{capacity.shared_per_sm});
  if (!plan.row_scale && reread && 2 * work.units <= blocks) {
    teams.link = Link::launches;
    teams.count = work.units;
    teams.blocks_per_sm *= 2;  // the second launch's blocks wait beside the first's
  } else {
    const i64 room = room_to_hold(work, teams, capacity);
    const i64 unit_bytes = std::max<i64>(work.unit_bytes, 1);
    const i64 fitting = blocks * room / unit_bytes;
    // Where teams are few, one more is worth reading a fifth of each unit again from L2, except for channels last.
    const bool overflows = fitting < kFewTeams && plan.view != View::channels_last;
    const i64 most =
        std::clamp<i64>(overflows ? blocks * room * 5 / 4 / unit_bytes : fitting, 1, std::min(work.units, blocks));
    for (i64 count = most; count >= std::max<i64>(most - 8, 1); --count) {
      if (const i64 cost = grid_cost(work, count, blocks / count); count == most || cost < teams.cost) {
        teams.count = count;
        teams.cost = cost;
      }
    }
    // What is not held is read twice, and a lone team leaves the memory idle while it meets.
    if (fitting == 0) teams.cost += divide_up(work.units, teams.count) * (unit_bytes / blocks - room) / 2;
    if (teams.count == 1) teams.cost += teams.cost / 10;
  }
  teams.members = std::clamp<i64>(work.unit_bytes / (kSmallestSliceKb << 10), 1, blocks / teams.count);
  return teams;
}

int threads_for(const Plan& plan, const Teams& teams, i64 packs, i64 least) {
  if (plan.block_pinned()) return teams.most_threads;
  return static_cast<int>(
      std::min<i64>(round_up(std::max(divide_up(packs, teams.steps), least), kWarp), teams.most_threads));
}

// For each SM: of the first unit while the kernel before runs or, in a cooperative launch, of the next unit. That
// pays only for tiles, which are slow to reduce, and only if no second read needs the room in L2.
i64 prefetch_bytes(const Plan& plan, const Teams& teams, bool all_held) {
  if (teams.link == Link::grid) return plan.schedule == Schedule::columns && all_held ? kPrefetchKbPerSm << 10 : 0;
  return (plan.view == View::channels_last ? 2 : 1) * (kPrefetchKbPerSm << 10);
}

// Expects the slice and the steps in `team`.
Geometry lay_out(const Plan& plan, const Variant& variant, const Work& work, const Teams& teams, int threads,
                 const Capacity& capacity, kernels::TeamArguments& team) {
  const i64 step_bytes = i64{threads} * plan.held_pack_bytes;
  const i64 fitting = divide_shared(work, teams, threads, capacity, team) / step_bytes;
  team.members = make_divisor(teams.members);
  team.units = work.units;
  team.teams = static_cast<int>(teams.count);
  team.held_steps = static_cast<int>(team.steps <= fitting ? team.steps : fitting / variant.packs * variant.packs);
  const i64 sm_step_bytes = teams.blocks_per_sm * step_bytes;
  team.prefetched_steps = static_cast<int>(
      std::min<i64>(prefetch_bytes(plan, teams, team.held_steps == team.steps) / sm_step_bytes, team.held_steps));
  // Teams that start together also meet together, round after round, and nobody uses the memory meanwhile.
  if (teams.link == Link::grid && work.units > teams.count) {
    team.stagger_cycles = static_cast<int>(team.held_steps * sm_step_bytes / kStaggerBytesPerCycle / teams.count);
  }
  team.mailbox_bytes = work.mailbox_bytes;
  team.link = teams.link;

  Geometry geometry{.blocks = teams.count * teams.members,
                    .threads = threads,
                    .shared_bytes = static_cast<int>(team.held_offset + team.held_steps * step_bytes),
                    .cluster = teams.link == Link::cluster ? static_cast<int>(teams.members) : 1};
  if (teams.link == Link::grid) geometry.counter_bytes = teams.count * kernels::kCounterStride * sizeof(kernels::u32);
  if (teams.link >= Link::grid) geometry.mailbox_bytes = geometry.blocks * 2 * work.mailbox_bytes;
  return geometry;
}

// The candidates for a tile: multiples of the narrowest, which is whole groups and whole packs.
class Tiles {
 public:
  Tiles(const Plan& plan, const Variant& variant, i64 samples, i64 lines, i64 columns)
      : plan_(plan),
        block_(plan.block_pinned() ? variant.block : variant.block / 4),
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

  [[nodiscard]] Work work(i64 packs) const {
    return {.units = samples_ * per_sample(packs),
            .unit_bytes = lines_ * packs * plan_.held_pack_bytes,
            .mailbox_bytes = static_cast<int>(round_up(groups(packs) * plan_.statistic_bytes, 32)),
            .local_mailboxes = 1,
            .part_bytes = kWarp * plan_.parts() * plan_.statistic_bytes,
            .normalizer_bytes = static_cast<int>(round_up(groups(packs) * plan_.normalizer_bytes, 32))};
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

  const Work work{.units = sizes.outer * groups,
                  .unit_bytes = packs * plan.held_pack_bytes,
                  .mailbox_bytes = 4 * plan.real_bytes,
                  .local_mailboxes = 2,
                  .part_bytes = 4 * plan.real_bytes};
  const bool batch_invariant = plan.view == View::trailing && line <= kMaxInvariantWidth;
  std::optional<Teams> chosen;
  if (batch_invariant) {
    chosen = many_waves(plan, variant, work, kSliceKb << 10, kPortableCluster);  // by the row's size alone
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

Geometry columns_geometry(const Plan& plan, const Variant& variant, const Sizes& sizes, const Capacity& capacity,
                          kernels::Arguments& args) {
  args.rows = sizes.channels_last ? sizes.spatial : sizes.channels;
  args.columns = sizes.channels_last ? sizes.channels : sizes.spatial;
  const i64 lines = args.rows;
  const Tiles tiles(plan, variant, sizes.outer, lines, args.columns);

  // A small tensor needs narrow tiles to reach every SM. Otherwise wide ones suit the memory, and give a block
  // enough to do when columns are short, but long columns need narrower ones to fit in a cluster.
  const i64 bytes_per_sm = sizes.elements() / plan.pack * plan.held_pack_bytes / capacity.sms;
  const i64 filling_bytes = std::min<i64>(kSliceKb << 10, bytes_per_sm) / std::max<i64>(lines, 1);
  i64 packs = tiles.at_least(std::max<i64>(kNarrowTileBytes, filling_bytes));
  std::optional<Teams> teams = one_wave(plan, variant, tiles.work(packs), capacity);
  const i64 widest = std::max<i64>(tiles.work(packs).is_large(capacity) ? kWideTileBytes : kTileBytes, filling_bytes);
  for (i64 bytes = widest; !teams && bytes >= kTileBytes; bytes /= 2) {
    packs = tiles.at_least(bytes);
    teams = many_waves_that_fit(plan, variant, tiles.work(packs), capacity);
  }
  if (!teams) {
    packs = tiles.at_least(kScratchTileBytes);
    teams = scratch_teams(plan, variant, tiles.work(packs), capacity);
    // Narrower tiles may share out better, but they cost the memory 3%, and far more if they split sectors.
    const i64 narrower = tiles.at_least(kTileBytes);
    if (teams->link == Link::grid && narrower * plan.held_pack_bytes % kSectorBytes == 0) {
      const Teams others = scratch_teams(plan, variant, tiles.work(narrower), capacity);
      if (others.link == Link::grid && others.cost * 103 < teams->cost * 100) {
        packs = narrower;
        teams = others;
      }
    }
  }

  const Work work = tiles.work(packs);
  args.row_parts = make_divisor(packs);
  args.team.units_per_sample = make_divisor(tiles.per_sample(packs));
  args.team.slice = divide_up(lines, teams->members);
  const int threads = threads_for(plan, *teams, args.team.slice * packs, packs);
  args.team.steps = static_cast<int>(divide_up(args.team.slice, threads / packs));
  args.lanes_log2 = floor_log2(std::clamp<i64>(threads / tiles.groups(packs), 1, kWarp));
  return lay_out(plan, variant, work, *teams, threads, capacity, args.team);
}

}  // namespace fusejit::detail
