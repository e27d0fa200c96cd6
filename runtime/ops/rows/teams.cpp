#include "runtime/ops/rows/teams.hpp"

namespace fusejit::detail::rows {
namespace {

// Sets the offsets into shared memory, and returns the bytes that are left for held packs.
i64 divide_shared(const Work& work, const Teams& teams, int threads, const Capacity& capacity,
                  kernels::TeamArguments& team) {
  const i64 local_members = uses_scratch(teams.link) ? 0 : teams.members;
  team.parts_offset =
      static_cast<int>(kernels::kSignalBytes + local_members * work.local_mailboxes * work.mailbox_bytes);
  team.normalizers_offset =
      team.parts_offset +
      static_cast<int>(round_up(i64{threads / kWarp} * work.part_bytes + work.part_bytes / kWarp, kSharedAlignment));
  team.held_offset = team.normalizers_offset + work.normalizer_bytes;
  const i64 share = i64{capacity.shared_per_sm - teams.spared_shared} / teams.blocks_per_sm - kReservedSharedBytes;
  return std::max<i64>(std::min<i64>(share, capacity.shared_per_block) - team.held_offset, 0);
}

// These two are in scratch memory: a counter for each team and a ticket for each block, and a pair of mailboxes.
i64 signal_bytes(i64 teams, i64 blocks) {
  return (teams * kernels::kCounterStride + blocks) * i64{sizeof(kernels::u32)};
}
i64 mailbox_bytes(const Work& work, i64 blocks) { return blocks * 2 * work.mailbox_bytes; }

Link link_of_cluster(i64 members) { return members > 1 ? Link::cluster : Link::none; }

// The time that teams of a cooperative launch take, in bytes that a block could copy meanwhile.
i64 grid_cost(const Work& work, i64 teams, i64 members) {
  return divide_up(work.units, teams) * (work.unit_bytes / members + fit::kExchangeBytes);
}

// How much each SM prefetches: usually of its first unit, while the kernel before runs. A cooperative launch prefetches
// the next unit while a team meets, which pays only for tiles, and only if no second read needs L2.
i64 prefetch_bytes(const KernelPlan& kernel, const Teams& teams, bool all_held) {
  if (teams.link == Link::grid) return kernel.schedule == Schedule::columns && all_held ? fit::kPrefetchBytesPerSm : 0;
  return kernel.view == View::channels_last ? fit::kChannelsLastPrefetchBytesPerSm : fit::kPrefetchBytesPerSm;
}

// The largest clusters schedule badly unless there are many, and only norms with moments gain from them. Rows gain only
// if that turns slices that are too large into ones that are not.
bool suits_largest_clusters(const Plan& plan, const KernelPlan& kernel, const Work& work, const Capacity& capacity) {
  const bool rows_gain = work.unit_bytes > i64{kPortableCluster} * fit::kRowSliceBytes &&
                         work.unit_bytes <= i64{kLargestCluster} * fit::kLargestRowSliceBytes;
  return plan.norm.has_moments && (kernel.view != View::trailing || rows_gain) &&
         capacity.clusters[kLargestCluster] > 0 &&
         work.units * kLargestCluster * 100 >= i64{capacity.sms} * fit::kLargestClusterBlocksPercent;
}

// With a power of two of members, some SMs may get a slice more than the others. Where an SM's few slices are large,
// fewer members that share out evenly are faster.
i64 evened(i64 members, const Work& work, const Capacity& capacity) {
  const i64 slice = work.bytes_per_sm(capacity) / fit::kSlicesPerSm;
  if (slice <= fit::kMostOnChipSliceBytes || slice > fit::kSliceBytes) return members;
  const i64 even = i64{fit::kSlicesPerSm} * capacity.sms / work.units;
  return 2 * even > members ? std::min(members, even) : members;
}

}  // namespace

void plan_team(const OpSpec& spec, Plan& plan, Schedule schedule, View view, std::int64_t line) {
  const int block = plan.block_or(fit::kTeamBlock);
  const Footprint registers = footprint(spec, plan);
  const int budget = fit::register_budget(block);
  const int packs = std::clamp(budget / fit::kTeamBlocksPerSm / registers.lazy, 1, fit::kTeamPacks);
  const int min_blocks = plan.block_pinned() ? 1 : fit::kTeamBlocksPerSm;
  // A channels-last tile keeps each column's parts and parameters in registers, beside its packs.
  const bool keeps_columns = schedule == Schedule::columns && view == View::channels_last;
  KernelPlan kernel{.schedule = schedule,
                    .view = view,
                    .block = block,
                    .packs = packs,
                    .min_blocks = keeps_columns && packs >= fit::kRoomyTileBatch ? 1 : min_blocks,
                    .eager = schedule == Schedule::wide_row && packs * registers.eager <= budget};
  add_variants(spec, plan, kernel, line % plan.pack == 0);
  if (keeps_columns && line % plan.pack == 0) {
    kernel.variant = Variant::resident;
    kernel.min_blocks = min_blocks;
    kernel.aligned = true;
    plan.kernels.push_back(kernel);
  }
}

i64 room_to_hold(const Work& work, const Teams& teams, const Capacity& capacity) {
  kernels::TeamArguments unused{};
  return divide_shared(work, teams, teams.most_threads, capacity, unused);
}

int most_threads(const Plan& plan, const KernelPlan& kernel, const Work& work, int wanted) {
  return plan.block_pinned() ? kernel.block
                             : std::min({wanted, kernel.block, fit::kMostTilePartBytes / work.part_bytes * kWarp});
}

std::optional<Teams> one_wave(const Plan& plan, const KernelPlan& kernel, const Work& work, const Capacity& capacity) {
  i64 members = std::clamp<i64>(work.unit_bytes / fit::kSmallestSliceBytes, 1, kLargestCluster);
  while (members > 0 && work.units > capacity.clusters[members]) --members;
  if (members == 0) return std::nullopt;
  const Teams teams{.link = link_of_cluster(members),
                    .members = members,
                    .count = work.units,
                    .most_threads = most_threads(plan, kernel, work, kernel.block)};
  const i64 slice = work.unit_bytes / members;
  return slice <= std::min<i64>(fit::kLargestEvenSliceBytes, room_to_hold(work, teams, capacity)) ? std::optional(teams)
                                                                                                  : std::nullopt;
}

Teams many_waves(const Plan& plan, const KernelPlan& kernel, const Work& work, const Capacity& capacity,
                 i64 slice_bytes, int largest_cluster) {
  i64 members = std::min<i64>(power_of_two_above(divide_up(work.unit_bytes, slice_bytes)), largest_cluster);
  while (members > 1 && capacity.clusters[members] == 0) members /= 2;
  return {.link = link_of_cluster(members),
          .members = members,
          .count = work.units,
          .blocks_per_sm = fit::kTeamBlocksPerSm,
          .most_threads = most_threads(plan, kernel, work, fit::kManyWavesBlock),
          .trips = fit::kManyBatches * kernel.packs};
}

std::optional<Teams> many_waves_that_fit(const Plan& plan, const KernelPlan& kernel, const Work& work,
                                         const Capacity& capacity) {
  const bool large = work.is_large(capacity);
  const i64 wanted = large ? fit::kSliceBytes
                           : std::clamp<i64>(work.bytes_per_sm(capacity) / fit::kSlicesPerSm,
                                             fit::kLeastOnChipSliceBytes, fit::kMostOnChipSliceBytes);
  const bool many = suits_largest_clusters(plan, kernel, work, capacity);
  const bool largest_first = many && (!large || kernel.view == View::trailing);
  for (const int largest : {largest_first ? kLargestCluster : kPortableCluster, many ? kLargestCluster : 0}) {
    if (largest == 0) break;
    Teams teams = many_waves(plan, kernel, work, capacity, wanted, largest);
    teams.members = evened(teams.members, work, capacity);
    const i64 slice = work.unit_bytes / teams.members;
    if (!large || kernel.has_strided_axis()) teams.trips = slice > wanted || large ? fit::kSomeTrips : fit::kFewTrips;
    const bool uneven =
        slice > fit::kLargestEvenSliceBytes &&
        (largest > kPortableCluster || work.units * teams.members < fit::kEvenBlocksPerSm * i64{capacity.sms});
    if (!uneven && slice <= room_to_hold(work, teams, capacity)) return teams;
  }
  return std::nullopt;
}

Teams scratch_teams(const Plan& plan, const KernelPlan& kernel, const Work& work, const Capacity& capacity) {
  if (!capacity.has_scratch) return many_waves(plan, kernel, work, capacity, fit::kSliceBytes, kPortableCluster);
  // Every member of a strided axis's team gathers each column's parts from all the others, so fewer are faster.
  // A block of folded pixels needs an SM's registers.
  // A row's parameters pass through L1, which has only what shared memory leaves.
  Teams teams{.link = Link::grid,
              .blocks_per_sm = std::min(capacity.blocks_per_sm,
                                        kernel.has_strided_axis() || kernel.folds_pixels ? 1 : fit::kTeamBlocksPerSm),
              .spared_shared = kernel.view == View::trailing ? capacity.shared_per_sm / fit::kL1ShareDivisor : 0,
              .most_threads = most_threads(plan, kernel, work, kernel.block)};
  // Where shared memory is small, the parts alone may be more than a block's share.
  if (room_to_hold(work, teams, capacity) == 0) teams.blocks_per_sm = 1;
  // At worst each block is a team, and aligning the signals and the mailboxes wastes a cache line each.
  const i64 scratch_per_block = mailbox_bytes(work, 1) + signal_bytes(1, 1);
  const i64 blocks = std::min(i64{teams.blocks_per_sm} * capacity.sms,
                              static_cast<i64>(kMaxScratchBytes - 2 * kScratchAlignment) / scratch_per_block);

  if (!plan.pipeline.reduces_results() && work.bytes_per_sm(capacity) <= fit::kTwoLaunchBytesPerSm &&
      2 * work.units <= blocks) {
    teams.link = Link::launches;
    teams.count = work.units;
    // The second launch's blocks wait beside the first's. Two tiles on an SM gain more from holding their slices.
    teams.blocks_per_sm = kernel.schedule == Schedule::columns ? fit::kTeamBlocksPerSm : 2 * teams.blocks_per_sm;
  } else {
    const i64 room = room_to_hold(work, teams, capacity);
    const i64 unit_bytes = std::max<i64>(work.unit_bytes, 1);
    const i64 fitting = blocks * room / unit_bytes;
    // `fitting` teams could each hold a whole unit, and `overflowing` teams most of one. Reading the rest again from L2
    // is worth it if each team then has just one unit or, except for channels last, if there would be few teams.
    const i64 overflowing = percent_of(blocks * room, fit::kOverflowPercent) / unit_bytes;
    const bool overflows =
        work.units <= overflowing || (fitting < fit::kFewTeams && kernel.view != View::channels_last);
    const i64 most = std::clamp<i64>(overflows ? overflowing : fitting, 1, std::min(work.units, blocks));
    for (i64 count = most; count >= std::max<i64>(most - fit::kFewerTeamsTried, 1); --count) {
      if (const i64 cost = grid_cost(work, count, blocks / count); count == most || cost < teams.cost) {
        teams.count = count;
        teams.cost = cost;
      }
    }
    // What is not held is read twice, and a lone team leaves the memory idle while it meets.
    if (fitting == 0) {
      teams.cost +=
          percent_of(divide_up(work.units, teams.count) * (unit_bytes / blocks - room), fit::kRereadCostPercent);
    }
    if (teams.count == 1) teams.cost = percent_of(teams.cost, fit::kLoneTeamCostPercent);
  }
  teams.members = std::clamp<i64>(work.unit_bytes / fit::kSmallestSliceBytes, 1, blocks / teams.count);
  return teams;
}

int threads_for(const Plan& plan, const Teams& teams, i64 packs, i64 least) {
  if (plan.block_pinned()) return teams.most_threads;
  return static_cast<int>(
      std::min<i64>(round_up(std::max(divide_up(packs, teams.trips), least), kWarp), teams.most_threads));
}

i64 mailboxes_offset(const Geometry& geometry, const kernels::TeamArguments& team) {
  return geometry.cooperative ? round_up(signal_bytes(team.teams, geometry.blocks), kScratchAlignment) : 0;
}

Geometry lay_out(const Plan& plan, const KernelPlan& kernel, const Work& work, const Teams& teams, int threads,
                 const Capacity& capacity, kernels::TeamArguments& team) {
  const i64 trip_bytes = i64{threads} * kernel.held_pack_bytes;
  const i64 fitting = divide_shared(work, teams, threads, capacity, team) / trip_bytes;
  team.members = make_divisor(teams.members);
  team.units = work.units;
  team.teams = static_cast<int>(teams.count);
  team.held_trips = static_cast<int>(team.trips <= fitting ? team.trips : fitting / kernel.packs * kernel.packs);
  if (team.held_trips < team.trips) {
    const i64 ring = std::min<i64>(team.trips - team.held_trips, percent_of(team.held_trips, fit::kLongestRingPercent));
    team.kept_trips =
        static_cast<int>(std::max<i64>(team.held_trips - round_up(std::max<i64>(ring, 1), kernel.packs), 0));
  }
  const i64 sm_trip_bytes = teams.blocks_per_sm * trip_bytes;
  team.prefetched_trips = static_cast<int>(
      std::min<i64>(prefetch_bytes(kernel, teams, team.held_trips == team.trips) / sm_trip_bytes, team.held_trips));
  // Teams that start together also meet together, unit after unit, and nobody uses the memory meanwhile.
  if (teams.link == Link::grid && work.units > teams.count) {
    const int bytes_per_cycle =
        kernel.view == View::channels_last ? fit::kChannelsLastStaggerBytesPerCycle : fit::kStaggerBytesPerCycle;
    team.stagger_cycles = static_cast<int>(team.held_trips * sm_trip_bytes / bytes_per_cycle / teams.count);
  }
  team.mailbox_bytes = work.mailbox_bytes;
  team.link = teams.link;

  // Only the variant for any alignment can do without slots.
  const KernelPlan& able = team.held_trips > 0 ? kernel : plan.kernel_for(kernel.schedule, false, kernel.folds_pixels);
  Geometry geometry = plan.grid_of(able, teams.count * teams.members,
                                   static_cast<int>(team.held_offset + team.held_trips * trip_bytes));
  geometry.threads = threads;
  geometry.cluster = teams.link == Link::cluster ? static_cast<int>(teams.members) : 1;
  geometry.cooperative = teams.link == Link::grid;
  geometry.launches = teams.link == Link::launches ? 2 : 1;
  if (teams.link == Link::launches) team.phase = kernels::Phase::reduce;
  if (uses_scratch(teams.link)) {
    geometry.scratch_bytes =
        kScratchAlignment + mailboxes_offset(geometry, team) + mailbox_bytes(work, geometry.blocks);
  }
  return geometry;
}

}  // namespace fusejit::detail::rows
