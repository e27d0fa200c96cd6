#include "runtime/planning/columns_geometry.hpp"

#include <algorithm>
#include <numeric>

#include "runtime/planning/teams.hpp"
#include "runtime/support/integers.hpp"

namespace fusejit::detail {
namespace {

using i64 = std::int64_t;
using kernels::kWarp;
using kernels::Link;

constexpr int kSectorBytes = 32;
constexpr int kNarrowTileBytes = 64;
constexpr int kTileBytes = 128;
constexpr int kScratchTileBytes = 256;
constexpr int kWideTileBytes = 512;
constexpr int kMostMailboxBytes = 2048;
constexpr int kSlicePerMailbox = 96;  // a slice that is fewer times its mailbox spends too long on the exchange
constexpr int kAbreastBytes = 8192;
constexpr int kFewTilesPerSm = 8;

int most_tile_packs(const Plan& plan, const Variant& variant) {
  return plan.block_pinned() ? variant.block : variant.block / 4;
}

// Small channels-last samples lie side by side in a tile, so that a block has enough to move.
i64 samples_abreast(const Plan& plan, const Variant& variant, const Sizes& sizes, const Capacity& capacity) {
  const i64 tiles = i64{kFewTilesPerSm} * capacity.sms;
  if (!sizes.channels_last || sizes.outer < 2 * tiles) return 1;
  if (sizes.channels % plan.pack != 0 || sizes.elements() == 0) return 1;
  const i64 packs = sizes.channels / plan.pack;
  const i64 most_groups = 2 * kMostMailboxBytes / plan.statistic_bytes;  // a lone block has only its own mailbox
  return std::max<i64>(
      std::min<i64>({kAbreastBytes / (sizes.spatial * packs * plan.held_pack_bytes), sizes.outer / tiles,
                     most_tile_packs(plan, variant) / packs, most_groups * plan.group_width / sizes.channels}),
      1);
}

// The candidates for a tile: multiples of the narrowest, which is whole groups and whole packs. With folded lines or
// samples abreast, the only one is a whole line.
class Tiles {
 public:
  // Expects the lines, the columns and how they are joined in `args`.
  Tiles(const Plan& plan, const Variant& variant, const kernels::Arguments& args)
      : plan_(plan),
        block_(most_tile_packs(plan, variant)),
        folded_lines_(args.team.folded_lines),
        whole_line_(folded_lines_ > 1 || args.team.samples_abreast > 1),
        samples_(divide_up(args.team.samples, args.team.samples_abreast)),
        lines_(args.rows),
        line_packs_(std::max<i64>(divide_up(args.columns * args.team.samples_abreast, plan.pack), 1)),
        step_(std::lcm<i64>(plan.group_width, plan.pack) / plan.pack) {}

  // The narrowest of at least `bytes` a line, as far as a block allows.
  [[nodiscard]] i64 at_least(i64 bytes) const {
    if (whole_line_) return line_packs_;
    const i64 most_groups = kMostMailboxBytes / plan_.statistic_bytes;
    const i64 limit = std::min<i64>(block_, most_groups * plan_.group_width / plan_.pack) / step_ * step_;
    const i64 packs = std::min(round_up(divide_up(bytes, plan_.held_pack_bytes), step_), std::max(limit, step_));
    return round_up(divide_up(line_packs_, per_sample(packs)), step_);  // as many tiles, but even
  }

  [[nodiscard]] i64 per_sample(i64 packs) const { return divide_up(line_packs_, packs); }
  [[nodiscard]] i64 groups(i64 packs) const { return packs * plan_.pack / (plan_.group_width * folded_lines_); }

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
  int folded_lines_;
  bool whole_line_;
  i64 samples_;
  i64 lines_;
  i64 line_packs_;
  i64 step_;
};

// A folded tile may have many columns, which few and large slices exchange fastest.
std::optional<Teams> folded_waves(const Plan& plan, const Variant& variant, const Work& work,
                                  const Capacity& capacity) {
  const i64 slice_bytes = std::max(kSliceKb << 10, kSlicePerMailbox * work.mailbox_bytes);
  Teams teams = many_waves(plan, variant, work, slice_bytes, kPortableCluster);
  teams.most_threads = most_threads(plan, variant, work, variant.block);
  teams.steps = kSomeSteps;
  const bool fits = work.unit_bytes / teams.members <= room_to_hold(work, teams, capacity);
  return fits && work.is_large(capacity) ? std::optional(teams) : std::nullopt;
}

// Narrower tiles may share out better, and leave each member fewer parts to gather. But they cost a cooperative
// launch 3%, and far more if they split sectors. Two launches gain only from whole cache lines.
bool narrower_is_faster(const Teams& wide, const Teams& narrow, i64 narrow_bytes) {
  if (narrow.link != wide.link) return false;
  if (wide.link == Link::launches) return narrow_bytes % kTileBytes == 0;
  return narrow_bytes % kSectorBytes == 0 && narrow.cost * 103 < wide.cost * 100;
}

// Expects an even share of the lines as the slice. The members of a large team take steps in turn instead, so that
// together they sweep through the memory.
void share_out_lines(const Teams& teams, i64 lines, int lines_at_once, kernels::TeamArguments& team) {
  const bool in_turn = teams.link >= Link::grid;
  team.steps = static_cast<int>(divide_up(team.slice, lines_at_once));
  team.member_lines = static_cast<int>(in_turn ? lines_at_once : team.slice);
  team.step_lines = static_cast<int>(lines_at_once * (in_turn ? teams.members : 1));
  if (in_turn) team.slice = lines;
}

}  // namespace

int lines_to_fold(const Plan& plan, const Sizes& sizes, const Capacity& capacity) {
  if (!plan.may_fold || (sizes.spatial & (plan.pack - 1)) == 0) return 1;
  const int lines = plan.runs_in_whole_packs(sizes.spatial);
  const bool fits = sizes.spatial * lines / plan.pack <= plan.variant(Use::any_alignment).value().block &&
                    sizes.spatial * plan.statistic_bytes <= kMostMailboxBytes &&
                    sizes.channels * sizes.spatial <= kMaxWidth;
  // A folded sample is one tile, so a few of them would reach fewer SMs than their narrow tiles do.
  const bool spreads = sizes.outer * kPortableCluster >= capacity.sms ||
                       sizes.spatial * plan.held_pack_bytes <= i64{kNarrowTileBytes} * plan.pack;
  return sizes.channels % lines == 0 && fits && spreads ? lines : 1;
}

Geometry columns_geometry(const Plan& plan, const Variant& variant, const Sizes& sizes, const Capacity& capacity,
                          kernels::Arguments& args) {
  const int folded = lines_to_fold(plan, sizes, capacity);
  const i64 lines = sizes.channels_last ? sizes.spatial : sizes.channels / folded;
  const i64 columns = sizes.channels_last ? sizes.channels : sizes.spatial;
  args.rows = lines;
  args.columns = columns * folded;
  args.team.samples = sizes.outer;
  args.team.samples_abreast = static_cast<int>(samples_abreast(plan, variant, sizes, capacity));
  args.team.folded_lines = folded;
  if (folded > 1 || args.team.samples_abreast > 1) args.team.line_length = make_divisor(columns);
  const Tiles tiles(plan, variant, args);

  // A small tensor needs narrow tiles to reach every SM. Otherwise wide ones suit the memory, and give a block
  // enough to do when columns are short, but long columns need narrower ones to fit in a cluster.
  const i64 bytes_per_sm = sizes.elements() / plan.pack * plan.held_pack_bytes / capacity.sms;
  const i64 filling_bytes = std::min<i64>(kSliceKb << 10, bytes_per_sm) / std::max<i64>(lines, 1);
  i64 packs = tiles.at_least(std::max<i64>(kNarrowTileBytes, filling_bytes));
  std::optional<Teams> teams = one_wave(plan, variant, tiles.work(packs), capacity);
  if (!teams && folded > 1) teams = folded_waves(plan, variant, tiles.work(packs), capacity);
  const i64 widest = std::max<i64>(tiles.work(packs).is_large(capacity) ? kWideTileBytes : kTileBytes, filling_bytes);
  for (i64 bytes = widest; !teams && bytes >= kTileBytes; bytes /= 2) {
    packs = tiles.at_least(bytes);
    teams = many_waves_that_fit(plan, variant, tiles.work(packs), capacity);
  }
  if (!teams) {
    packs = tiles.at_least(kScratchTileBytes);
    teams = scratch_teams(plan, variant, tiles.work(packs), capacity);
    const i64 narrower = tiles.at_least(kTileBytes);
    if (const Teams others = scratch_teams(plan, variant, tiles.work(narrower), capacity);
        narrower_is_faster(*teams, others, narrower * plan.held_pack_bytes)) {
      packs = narrower;
      teams = others;
    }
  }

  const Work work = tiles.work(packs);
  args.row_parts = make_divisor(packs);
  args.team.units_per_sample = make_divisor(tiles.per_sample(packs));
  args.team.slice = divide_up(lines, teams->members);
  int threads = threads_for(plan, *teams, args.team.slice * packs, packs);
  if (folded > 1 && !plan.block_pinned()) {  // as many as whole lines take, and at least one
    threads = static_cast<int>(round_up(std::max<i64>(threads / packs, 1) * packs, kWarp));
  }
  share_out_lines(*teams, lines, static_cast<int>(threads / packs), args.team);
  args.lanes_log2 = floor_log2(std::clamp<i64>(threads / tiles.groups(packs), 1, kWarp));
  return lay_out(plan, variant, work, *teams, threads, capacity, args.team);
}

}  // namespace fusejit::detail
