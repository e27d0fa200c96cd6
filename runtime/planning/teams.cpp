#include "runtime/planning/teams.hpp"

#include <algorithm>

#include "runtime/support/integers.hpp"

namespace fusejit::detail {
namespace {

using i64 = std::int64_t;
using kernels::kWarp;
using kernels::Link;

constexpr int kLargestEvenSliceKb = 64;  // more leaves SMs idle, unless there are many waves
constexpr int kSmallestSliceKb = 8;
constexpr int kReservedShared = 1024;  // the driver's, in each block
constexpr int kExchangeKb = 64;        // what a block could move in the time of a grid's exchange
constexpr int kPrefetchKbPerSm = 32;
constexpr int kStaggerBytesPerCycle = 10;       // spreads the teams' starts over about two thirds of a round
constexpr int kSlowerStaggerBytesPerCycle = 7;  // channels last, whose rounds take longer
constexpr int kTwoLaunchKbPerSm = 160;          // a tensor that is no larger stays in L2
constexpr int kFewTeams = 4;
constexpr int kManyBatches = 4;
constexpr int kManyWaveThreads = 256;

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
  const i64 share = i64{capacity.shared_per_sm - teams.spared_shared} / teams.blocks_per_sm - kReservedShared;
  return std::max<i64>(std::min<i64>(share, capacity.shared_per_block) - team.held_offset, 0);
}

Link link_of_cluster(i64 members) { return members > 1 ? Link::cluster : Link::none; }

// The time that teams of a cooperative launch take, in bytes that a block could copy meanwhile.
i64 grid_cost(const Work& work, i64 teams, i64 members) {
  return divide_up(work.units, teams) * (work.unit_bytes / members + (kExchangeKb << 10));
}

// For each SM: of the first unit while the kernel before runs, and more for channels last, which is slower to reduce.
// In a cooperative launch it is of the next unit. That pays only for tiles, and only if no second read needs L2.
i64 prefetch_bytes(const Plan& plan, const Teams& teams, bool all_held) {
  if (teams.link == Link::grid) return plan.schedule == Schedule::columns && all_held ? kPrefetchKbPerSm << 10 : 0;
  return (plan.view == View::channels_last ? 2 : 1) * (kPrefetchKbPerSm << 10);
}

}  // namespace

i64 room_to_hold(const Work& work, const Teams& teams, const Capacity& capacity) {
  kernels::TeamArguments unused{};
  return divide_shared(work, teams, teams.most_threads, capacity, unused);
}

int most_threads(const Plan& plan, const Variant& variant, const Work& work, int wanted) {
  return plan.block_pinned() ? variant.block
                             : std::min({wanted, variant.block, kMaxRunBytes / work.part_bytes * kWarp});
}

std::optional<Teams> one_wave(const Plan& plan, const Variant& variant, const Work& work, const Capacity& capacity) {
  i64 members = std::clamp<i64>(work.unit_bytes / (kSmallestSliceKb << 10), 1, kLargestCluster);
  while (members > 0 && work.units > capacity.clusters[members]) --members;
  if (members == 0) return std::nullopt;
  const Teams teams{.link = link_of_cluster(members),
                    .members = members,
                    .count = work.units,
                    .most_threads = most_threads(plan, variant, work, variant.block)};
  const i64 slice = work.unit_bytes / members;
  return slice <= std::min<i64>(kLargestEvenSliceKb << 10, room_to_hold(work, teams, capacity)) ? std::optional(teams)
                                                                                                : std::nullopt;
}

Teams many_waves(const Plan& plan, const Variant& variant, const Work& work, i64 slice_bytes, int largest_cluster) {
  const i64 members = std::min<i64>(power_of_two_above(divide_up(work.unit_bytes, slice_bytes)),
                                    plan.target.has_clusters() ? largest_cluster : 1);
  return {.link = link_of_cluster(members),
          .members = members,
          .count = work.units,
          .blocks_per_sm = 2,
          .most_threads = most_threads(plan, variant, work, kManyWaveThreads),
          .steps = kManyBatches * variant.packs};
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
    if (!large || plan.has_strided_axis()) teams.steps = slice > wanted || large ? kSomeSteps : kFewSteps;
    const bool uneven = slice > (kLargestEvenSliceKb << 10) &&
                        (largest > kPortableCluster || work.units * teams.members < 4 * i64{capacity.sms});
    if (!uneven && slice <= room_to_hold(work, teams, capacity)) return teams;
  }
  return std::nullopt;
}

Teams scratch_teams(const Plan& plan, const Variant& variant, const Work& work, const Capacity& capacity) {
  // Every member of a strided axis's team gathers each column's parts from all the others, so fewer are faster.
  // A row's parameters pass through L1, which has only what shared memory leaves.
  Teams teams{.link = Link::grid,
              .blocks_per_sm = std::min(capacity.blocks_per_sm, plan.has_strided_axis() ? 1 : 2),
              .spared_shared = plan.view == View::trailing ? capacity.shared_per_sm / 7 : 0,
              .most_threads = most_threads(plan, variant, work, variant.block)};
  const i64 scratch_per_block = 2 * work.mailbox_bytes + 4 * (kernels::kCounterStride + 1);
  const i64 blocks = std::min(i64{teams.blocks_per_sm} * capacity.sms,
                              static_cast<i64>(kMaxScratchBytes - 2 * kScratchAlignment) / scratch_per_block);

  if (!plan.row_scale && work.bytes_per_sm(capacity) <= (kTwoLaunchKbPerSm << 10) && 2 * work.units <= blocks) {
    teams.link = Link::launches;
    teams.count = work.units;
    // The second launch's blocks wait beside the first's. Two tiles on an SM gain more from holding their slices.
    teams.blocks_per_sm = plan.schedule == Schedule::columns ? 2 : 2 * teams.blocks_per_sm;
  } else {
    const i64 room = room_to_hold(work, teams, capacity);
    const i64 unit_bytes = std::max<i64>(work.unit_bytes, 1);
    const i64 fitting = blocks * room / unit_bytes;
    // Reading a fifth of each unit again from L2 is worth it to finish in one round or, except for channels last, for
    // one more team where they are few.
    const i64 overflowing = blocks * room * 5 / 4 / unit_bytes;
    const bool overflows = work.units <= overflowing || (fitting < kFewTeams && plan.view != View::channels_last);
    const i64 most = std::clamp<i64>(overflows ? overflowing : fitting, 1, std::min(work.units, blocks));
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
    const int bytes_per_cycle = plan.view == View::channels_last ? kSlowerStaggerBytesPerCycle : kStaggerBytesPerCycle;
    team.stagger_cycles = static_cast<int>(team.held_steps * sm_step_bytes / bytes_per_cycle / teams.count);
  }
  team.mailbox_bytes = work.mailbox_bytes;
  team.link = teams.link;

  Geometry geometry{.blocks = teams.count * teams.members,
                    .threads = threads,
                    .shared_bytes = static_cast<int>(team.held_offset + team.held_steps * step_bytes),
                    .cluster = teams.link == Link::cluster ? static_cast<int>(teams.members) : 1};
  if (teams.link == Link::grid) {
    const i64 words = teams.count * kernels::kCounterStride + round_up(geometry.blocks, kernels::kCounterStride);
    geometry.signal_bytes = words * sizeof(kernels::u32);
  }
  if (teams.link >= Link::grid) geometry.mailbox_bytes = geometry.blocks * 2 * work.mailbox_bytes;
  return geometry;
}

}  // namespace fusejit::detail
