// Narrow channels-last groups and strided axes, in tiles that a team holds in shared memory. A tile may fold several
// adjacent lines into one, so that they are whole packs: 8 lines of 3 values are 3 packs of 8. See tile.cuh.
#include <numeric>

#include "runtime/ops/rows/teams.hpp"

namespace fusejit::detail::rows {
namespace {

int most_tile_packs(const Plan& plan, const KernelPlan& kernel) {
  return plan.block_pinned() ? kernel.block : kernel.block / fit::kLeastLinesInTrip;
}

// Small channels-last samples lie side by side in a tile, so that a block has enough to move.
i64 samples_abreast(const Plan& plan, const KernelPlan& kernel, const Sizes& sizes, const Capacity& capacity) {
  const i64 tiles = i64{fit::kFewTilesPerSm} * capacity.sms;
  if (!sizes.channels_last || sizes.outer < 2 * tiles) return 1;
  if (sizes.channels % kernel.pack != 0 || sizes.elements() == 0) return 1;
  const i64 packs = sizes.channels / kernel.pack;
  const i64 most_groups = 2 * fit::kMostMailboxBytes / plan.norm.part_bytes;  // a lone block has only its own mailbox
  return std::max<i64>(
      std::min<i64>({fit::kAbreastBytes / (sizes.spatial * packs * kernel.held_pack_bytes), sizes.outer / tiles,
                     most_tile_packs(plan, kernel) / packs, most_groups * plan.group_width / sizes.channels}),
      1);
}

// The widths that a tile may have, in packs. They are multiples of the narrowest, which is whole groups and whole
// packs: 5 packs of 8 for groups of 10. With folded lines or samples abreast, the only one is a whole line.
class Tiles {
 public:
  // `args` already has the lines and columns, the samples, and how many are folded or abreast.
  Tiles(const Plan& plan, const KernelPlan& kernel, const kernels::Arguments& args)
      : plan_(plan),
        kernel_(kernel),
        most_packs_(most_tile_packs(plan, kernel)),
        folded_lines_(args.team.folded_lines),
        whole_line_(folded_lines_ > 1 || args.team.samples_abreast > 1),
        samples_(divide_up(args.team.samples, args.team.samples_abreast)),
        lines_(args.rows),
        line_packs_(std::max<i64>(divide_up(args.columns * args.team.samples_abreast, kernel.pack), 1)),
        narrowest_(std::lcm<i64>(plan.group_width, kernel.pack) / kernel.pack) {}

  // The narrowest of at least `bytes` a line, as far as a block allows.
  [[nodiscard]] i64 at_least(i64 bytes) const {
    if (whole_line_) return line_packs_;
    const i64 most_groups = fit::kMostMailboxBytes / plan_.norm.part_bytes;
    const i64 limit =
        std::min<i64>(most_packs_, most_groups * plan_.group_width / kernel_.pack) / narrowest_ * narrowest_;
    const i64 packs =
        std::min(round_up(divide_up(bytes, kernel_.held_pack_bytes), narrowest_), std::max(limit, narrowest_));
    return round_up(divide_up(line_packs_, per_sample(packs)), narrowest_);  // as many tiles, but even
  }

  [[nodiscard]] i64 per_sample(i64 packs) const { return divide_up(line_packs_, packs); }
  [[nodiscard]] i64 groups(i64 packs) const { return packs * kernel_.pack / (plan_.group_width * folded_lines_); }

  [[nodiscard]] Work work(i64 packs) const {
    return {.units = samples_ * per_sample(packs),
            .unit_bytes = lines_ * packs * kernel_.held_pack_bytes,
            .mailbox_bytes = static_cast<int>(round_up(groups(packs) * plan_.norm.part_bytes, kSharedAlignment)),
            .local_mailboxes = 1,
            .part_bytes = kWarp * kernels::parts_in_pack(kernel_.pack, plan_.group_width) * plan_.norm.part_bytes,
            .normalizer_bytes = static_cast<int>(round_up(groups(packs) * plan_.norm.result_bytes, kSharedAlignment))};
  }

 private:
  const Plan& plan_;
  const KernelPlan& kernel_;
  int most_packs_;
  int folded_lines_;
  bool whole_line_;
  i64 samples_;
  i64 lines_;
  i64 line_packs_;
  i64 narrowest_;
};

// A folded tile may have many columns, which few and large slices exchange fastest.
std::optional<Teams> folded_waves(const Plan& plan, const KernelPlan& kernel, const Work& work,
                                  const Capacity& capacity) {
  const i64 slice_bytes = std::max(fit::kSliceBytes, fit::kSlicePerMailbox * work.mailbox_bytes);
  Teams teams = many_waves(plan, kernel, work, capacity, slice_bytes, kPortableCluster);
  teams.most_threads = most_threads(plan, kernel, work, kernel.block);
  teams.trips = fit::kSomeTrips;
  const bool fits = work.unit_bytes / teams.members <= room_to_hold(work, teams, capacity);
  return fits && work.is_large(capacity) ? std::optional(teams) : std::nullopt;
}

// Teams that meet in scratch memory, for tiles of `packs`, which this may narrow. Narrower tiles may share out better,
// and leave each member fewer parts to gather. But they slow a cooperative launch a little, and badly if they split
// sectors. Two launches gain from them only if they are whole cache lines.
Teams scratch_tiles(const Plan& plan, const KernelPlan& kernel, const Tiles& tiles, const Capacity& capacity,
                    i64& packs) {
  const Teams wide = scratch_teams(plan, kernel, tiles.work(packs), capacity);
  const i64 narrower = tiles.at_least(fit::kTileBytes);
  const int needed = wide.link == Link::launches ? kCacheLineBytes : kSectorBytes;
  if (narrower == packs || narrower * kernel.held_pack_bytes % needed != 0) return wide;
  const Teams narrow = scratch_teams(plan, kernel, tiles.work(narrower), capacity);
  const bool faster = wide.link == Link::launches || percent_of(narrow.cost, fit::kNarrowerTileCostPercent) < wide.cost;
  if (narrow.link != wide.link || !faster) return wide;
  packs = narrower;
  return narrow;
}

// Each member gets `share` lines, `lines_at_once` in each trip. In a cluster they are adjacent. The members of a team
// in scratch memory take their trips' lines in turn instead, so that together they sweep through the memory.
void share_out_lines(const Teams& teams, i64 lines, i64 share, int lines_at_once, kernels::Arguments& args) {
  const bool in_turn = uses_scratch(teams.link);
  args.team.trips = static_cast<int>(divide_up(share, lines_at_once));
  args.team.member_lines = static_cast<int>(in_turn ? lines_at_once : share);
  args.team.trip_length = make_divisor(lines_at_once * (in_turn ? teams.members : 1));
  args.team.slice_length = in_turn ? lines : share;
}

int axis_lines_to_fold(const Plan& plan, const Sizes& sizes, const Capacity& capacity) {
  if (is_whole(sizes.spatial, plan)) return 1;
  const int lines = runs_in_whole_packs(sizes.spatial, plan.pack);
  const bool fits = sizes.spatial * lines / plan.pack <= plan.general().block &&
                    sizes.spatial * plan.norm.part_bytes <= fit::kMostMailboxBytes &&
                    sizes.channels * sizes.spatial <= kMaxWidth;
  // A folded sample is one tile, so a few of them would reach fewer SMs than their narrow tiles do.
  const bool spreads = sizes.outer * kPortableCluster >= capacity.sms ||
                       sizes.spatial * plan.held_pack_bytes <= std::int64_t{fit::kNarrowTileBytes} * plan.pack;
  return sizes.channels % lines == 0 && fits && spreads ? lines : 1;
}

// Joining a group's parts from every folded pixel takes long. Only the large slices of teams that meet in scratch
// memory make up for that.
int pixels_to_fold(const Plan& plan, const Sizes& sizes, const Capacity& capacity) {
  const KernelPlan& kernel = plan.kernel_for(Schedule::columns, true, /*folds_pixels=*/true);
  const int pixels = runs_in_whole_packs(sizes.channels, kernel.pack);
  const std::int64_t sample_bytes = sizes.spatial * sizes.channels / kernel.pack * kernel.held_pack_bytes;
  const std::int64_t least_per_sm =
      sizes.channels % plan.pack != 0 ? fit::kFoldedBytesPerSmIfShifted : fit::kFoldedBytesPerSm;
  const bool gains =
      sample_bytes >= fit::kFoldedSampleBytes && sizes.outer * sample_bytes >= capacity.sms * least_per_sm;
  return sizes.spatial % pixels == 0 && capacity.has_scratch && gains ? pixels : 1;
}

}  // namespace

bool tile_fits(const Plan& plan) {
  const int block = plan.block_or(fit::kManyWavesBlock);
  return std::lcm<std::int64_t>(plan.group_width, plan.pack) / plan.pack <= block &&
         block * kernels::parts_in_pack(plan.pack, plan.group_width) * plan.norm.part_bytes <= fit::kMostTilePartBytes;
}

// Pixels whose channels are not whole packs of the widest kind get narrower packs, or shifted ones. Several pixels
// together need neither.
void plan_folded_pixels(const OpSpec& spec, Plan& plan, const Sizes& sizes) {
  if (plan.block_pinned() || plan.choice.pack_size != 0) return;
  Plan wide = plan;
  set_pack(spec, wide, 0);
  const int pixels = runs_in_whole_packs(sizes.channels, wide.pack);
  if (pixels == 1 || pixels * sizes.channels / wide.pack > fit::kManyWavesBlock ||
      spec.groups * plan.norm.part_bytes > fit::kMostMailboxBytes) {
    return;
  }
  plan.may_fold = true;
  wide.kernels.clear();
  plan_team(spec, wide, Schedule::columns, View::channels_last, 0);
  for (KernelPlan kernel : wide.kernels) {
    kernel.min_blocks = 1;
    kernel.pack = wide.pack;
    kernel.held_pack_bytes = wide.held_pack_bytes;
    kernel.folds_pixels = true;
    if (kernel.variant != Variant::resident) plan.kernels.push_back(kernel);
  }
}

int shared_bytes_to_reduce(const Plan& plan) {
  if (plan.schedule != Schedule::columns || !plan.block_pinned()) return 0;
  const int thread_bytes = kernels::parts_in_pack(plan.pack, plan.group_width) * plan.norm.part_bytes;
  const int mailbox_bytes = (plan.general().has_strided_axis() ? 1 : 2) * fit::kMostMailboxBytes;
  // The groups' normalizers take no more than their parts in the mailbox.
  return kernels::kSignalBytes + (plan.general().block + 1) * thread_bytes + 2 * mailbox_bytes + kSharedAlignment;
}

std::optional<Geometry> columns_grid(const Plan& plan, const Sizes& sizes, bool aligned, const Capacity& capacity,
                                     kernels::Arguments& args) {
  const int folded =
      !plan.may_fold ? 1 : (sizes.channels_last ? pixels_to_fold : axis_lines_to_fold)(plan, sizes, capacity);
  const i64 columns = sizes.channels_last ? sizes.channels : sizes.spatial;
  const bool folds_pixels = sizes.channels_last && folded > 1;
  const KernelPlan& kernel =
      plan.kernel_for(Schedule::columns, aligned && (folds_pixels || is_whole(columns * folded, plan)), folds_pixels);
  const i64 lines = (sizes.channels_last ? sizes.spatial : sizes.channels) / folded;
  args.rows = lines;
  args.columns = columns * folded;
  args.team.samples = sizes.outer;
  args.team.samples_abreast = static_cast<int>(samples_abreast(plan, kernel, sizes, capacity));
  args.team.folded_lines = folded;
  if (folded > 1 || args.team.samples_abreast > 1) args.team.line_length = make_divisor(columns);
  const Tiles tiles(plan, kernel, args);

  // A small tensor needs narrow tiles to reach every SM. Otherwise wide ones suit the memory, and give a block
  // enough to do when columns are short, but long columns need narrower ones to fit in a cluster.
  const i64 bytes_per_sm = sizes.elements() / kernel.pack * kernel.held_pack_bytes / capacity.sms;
  const i64 filling_bytes = std::min<i64>(fit::kSliceBytes, bytes_per_sm) / std::max<i64>(lines, 1);
  i64 packs = tiles.at_least(std::max<i64>(fit::kNarrowTileBytes, filling_bytes));
  std::optional<Teams> teams = kernel.folds_pixels ? scratch_teams(plan, kernel, tiles.work(packs), capacity)
                                                   : one_wave(plan, kernel, tiles.work(packs), capacity);
  if (!teams && folded > 1) teams = folded_waves(plan, kernel, tiles.work(packs), capacity);
  const i64 widest =
      std::max<i64>(tiles.work(packs).is_large(capacity) ? fit::kWideTileBytes : fit::kTileBytes, filling_bytes);
  for (i64 bytes = widest; !teams && bytes >= fit::kTileBytes; bytes /= 2) {
    packs = tiles.at_least(bytes);
    teams = many_waves_that_fit(plan, kernel, tiles.work(packs), capacity);
  }
  if (!teams) {
    packs = tiles.at_least(fit::kScratchTileBytes);
    teams = scratch_tiles(plan, kernel, tiles, capacity, packs);
  }

  const Work work = tiles.work(packs);
  args.line_chunks = make_divisor(packs);
  args.team.units_per_sample = make_divisor(tiles.per_sample(packs));
  const i64 share = divide_up(lines, teams->members);
  int threads = threads_for(plan, *teams, share * packs, packs);
  if (folded > 1 && !plan.block_pinned()) {  // as many as whole lines take, and at least one
    threads = static_cast<int>(round_up(std::max<i64>(threads / packs, 1) * packs, kWarp));
  }
  share_out_lines(*teams, lines, share, static_cast<int>(threads / packs), args);
  args.lanes_log2 = floor_log2(std::clamp<i64>(threads / tiles.groups(packs), 1, kWarp));
  Geometry geometry = lay_out(plan, kernel, work, *teams, threads, capacity, args.team);
  geometry.may_forgo_scratch = folds_pixels;
  // The resident variant takes the aligned one's place, in the same grid.
  if (kernel.variant == Variant::aligned && !folds_pixels && !geometry.cooperative &&
      args.team.held_trips >= args.team.trips) {
    if (const KernelPlan* resident = plan.find(Schedule::columns, Variant::resident)) {
      geometry.kernel = plan.number_of(*resident);
    }
  }
  return geometry;
}

}  // namespace fusejit::detail::rows
