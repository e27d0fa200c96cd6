#include "runtime/planning/plan.hpp"

#include <fusejit/common/parts.cuh>
#include <fusejit/ops/qkv/arguments.cuh>
#include <numeric>

#include "runtime/planning/footprint.hpp"
#include "runtime/planning/h100_fit.hpp"
#include "runtime/planning/hardware.hpp"
#include "runtime/planning/heads_plan.hpp"
#include "runtime/planning/packs.hpp"
#include "runtime/spec/shapes.hpp"
#include "runtime/support/integers.hpp"

namespace fusejit::detail {
namespace {

using kernels::kWarp;

// The least power of two from `threads` on with which a block moves `wanted` bytes.
int block_to_move(std::int64_t wanted, int threads, std::int64_t bytes_per_warp) {
  while (threads < h100::kWidestRowBlock && threads / kWarp * bytes_per_warp < wanted) threads *= 2;
  return threads;
}

// Adds `base` for any alignment and, if a launch can have lines of whole packs, for aligned tensors. With one element
// in a pack, the first is already that.
void add_variants(const OpSpec& spec, Plan& plan, KernelPlan base, bool whole_packs) {
  KernelPlan& general = plan.kernels.emplace_back(base);
  general.aligned = plan.pack == 1;
  general.whole = (base.schedule == Schedule::row || spec.rope) && whole_packs && !general.aligned;
  general.eager = base.eager && general.aligned;
  // Beside channels-last parts, a batch of two shifted streams would spill, and every variant get half the blocks.
  general.pack_by_pack =
      base.view == View::channels_last && !general.aligned && spec.tensors.among(kStreams).count() > 1;
  base.variant = Variant::aligned;
  base.aligned = true;
  if (whole_packs && plan.pack > 1) plan.kernels.push_back(base);
}

void plan_elementwise(const OpSpec& spec, Plan& plan) {
  const int block =
      block_to_move(h100::kLeastBlockBytes, h100::kElementwiseBlock, kWarp * plan.pack * moved_bytes(spec));
  add_variants(spec, plan, {.schedule = Schedule::elementwise, .block = plan.block_or(block), .packs = 1}, true);
}

// How many of a row's `packs` a thread should take. Little work for each is fastest, down to where the reduction's
// shuffles would outweigh it.
std::int64_t wanted_packs(const OpSpec& spec, const Plan& plan, std::int64_t packs) {
  const int stream_bytes = plan.pack * bytes_of(spec, kStreams);
  const bool is_long = packs > h100::kLongRowPacks;
  std::int64_t wanted =
      divide_up(plan.norm.has_moments || is_long ? h100::kThreadBytesIfCostly : h100::kThreadBytes, stream_bytes);
  // Shifting a ragged row's packs takes more instructions, so it can spare fewer for shuffles. A row within one warp
  // is exempt, because with fewer lanes its accesses would scatter.
  if (plan.width % plan.pack != 0 && packs > kWarp) {
    wanted = std::max(h100::kThreadBytesIfRagged / stream_bytes, h100::kLeastRaggedPacks);
  }
  return std::clamp<std::int64_t>(wanted, plan.pipeline.reduces_results() && is_long ? 2 : 1,
                                  h100::kMostWantedRowPacks);
}

// Part of a warp, or else a block of whole warps.
std::int64_t row_threads(const OpSpec& spec, const Plan& plan, std::int64_t packs) {
  if (plan.choice.row_threads != 0) return std::max(plan.choice.row_threads, plan.min_lanes);
  const bool shares_block =
      plan.width * moved_bytes(spec) < h100::kLeastBlockBytes && packs <= h100::kMostRowPacks * kWarp;
  const auto threads_for = [&](std::int64_t per_thread) -> std::int64_t {
    const std::int64_t threads = std::min(divide_up(packs, per_thread), shares_block ? kWarp : packs);
    if (threads > kWarp) {
      return plan.block_or(static_cast<int>(std::min<std::int64_t>(round_up(threads, kWarp), h100::kWidestRowBlock)));
    }
    // Four lanes keep each access to whole sectors, but the moments of a tiny row cost more to join than that saves.
    const bool tiny = plan.norm.has_moments && plan.width * size_of(spec.dtype) < h100::kTinyRowBytes;
    const std::int64_t least = std::min<std::int64_t>(packs, h100::kLeastRowLanes / (tiny ? 2 : 1));
    return power_of_two_above(std::max<std::int64_t>({threads, least, plan.min_lanes}));
  };

  // Threads come in steps, so some may be idle in a row's last pack. One more pack for each may fit much better.
  const std::int64_t wanted = wanted_packs(spec, plan, packs);
  const std::int64_t more = threads_for(wanted);
  const std::int64_t fewer = threads_for(wanted + 1);
  return round_up(packs, more) <= percent_of(round_up(packs, fewer), 100 + h100::kIdlePercentInRows) ? more : fewer;
}

bool may_spread(const Plan& plan) { return plan.target.has_clusters() && !plan.block_pinned(); }

// False if the row does not fit in the registers of one block.
bool plan_row(const OpSpec& spec, Plan& plan) {
  const std::int64_t packs = std::max<std::int64_t>(divide_up(plan.width, plan.pack), 1);
  const Footprint registers = footprint(spec, plan);
  const std::int64_t threads = row_threads(spec, plan, packs);
  const int block = threads > kWarp ? static_cast<int>(threads)
                                    : plan.block_or(block_to_move(h100::kNarrowRowsBlockBytes, h100::kNarrowRowsBlock,
                                                                  kWarp / threads * plan.width * moved_bytes(spec)));
  const std::int64_t per_thread = divide_up(packs, threads);
  if (per_thread * registers.lazy > h100::register_budget(block) || per_thread > h100::kMostRowPacks) return false;

  KernelPlan kernel{.schedule = Schedule::row,
                    .block = block,
                    .packs = static_cast<int>(per_thread),
                    .rows = {.width = plan.width, .threads = static_cast<int>(threads)}};
  const bool whole_packs = plan.width % plan.pack == 0;
  // Angles mostly come from device memory, so they should be in flight together with the streams.
  kernel.eager = spec.rope && per_thread * registers.eager <= h100::register_budget(block);
  add_variants(spec, plan, kernel, whole_packs);
  kernel.variant = Variant::few_rows;
  kernel.block = threads > kWarp ? block : plan.block_or(kWarp);
  kernel.aligned = true;
  kernel.eager = spec.tensors.among(kParameters | kModulations | kAngles).any() &&
                 per_thread * registers.eager <= percent_of(h100::register_budget(block), h100::kEagerBudgetPercent);
  kernel.spread = may_spread(plan) && threads > kWarp && plan.width > h100::kWidestUnspreadRow;
  if (whole_packs && (kernel.eager || kernel.spread)) plan.kernels.push_back(kernel);
  return true;
}

// A row that only a cluster's registers hold takes the place of wide_row's aligned variant. Its threads take other
// packs, which gives the same bits only if the op's one reduction is a maximum.
void plan_spread_row(const OpSpec& spec, Plan& plan) {
  if (!may_spread(plan) || spec.normalizes() || plan.width % plan.pack != 0) return;
  const std::int64_t packs = plan.width / plan.pack;
  const std::int64_t per_thread = divide_up(packs, kPortableCluster * h100::kWidestRowBlock);
  if (per_thread * footprint(spec, plan).eager > h100::register_budget(h100::kWidestRowBlock)) return;
  const auto threads = static_cast<int>(round_up(divide_up(packs, per_thread), kPortableCluster * kWarp));
  plan.kernels.resize(1);
  plan.kernels.push_back({.schedule = Schedule::row,
                          .variant = Variant::aligned,
                          .block = std::min(threads, h100::kWidestRowBlock),
                          .packs = static_cast<int>(per_thread),
                          .rows = {.width = plan.width, .threads = threads},
                          .aligned = true,
                          .eager = true,
                          .spread = true});
}

// Nothing if a row is too wide for a warp. Such rows gain little from staging, since shifting costs them less.
std::optional<KernelPlan> stage_rows(const OpSpec& spec, const Plan& plan, std::int64_t width) {
  const int wanted_values = std::min(h100::kStagedValues, h100::kStagedBytes / moved_bytes(spec));
  const std::int64_t threads =
      plan.choice.row_threads != 0 ? plan.choice.row_threads : power_of_two_above(divide_up(width, wanted_values));
  const std::int64_t values = divide_up(width, threads);
  const int block = plan.block_or(h100::kNarrowRowsBlock);
  const std::int64_t round_bytes = block / threads * width * moved_bytes(spec);
  if (threads > kWarp || values > h100::kMostStagedValues || round_bytes > kPortableSharedBytes) return std::nullopt;

  const auto rounds = static_cast<int>(divide_up(h100::kNarrowRowsBlockBytes, round_bytes));
  return KernelPlan{.schedule = Schedule::staged_rows,
                    .block = block,
                    .packs = static_cast<int>(divide_up(values, plan.pack)),
                    .rows = {width, static_cast<int>(threads), rounds,
                             static_cast<int>(rounds * round_bytes) +
                                 spec.tensors.among(kFullSize).count() * kernels::kImagePadding}};
}

// False if the rows are whole packs or too wide, or if some must not be touched.
bool plan_staged_rows(const OpSpec& spec, Plan& plan) {
  if (plan.width % plan.pack == 0 || spec.has(Role::row_counts)) return false;
  const std::optional<KernelPlan> kernel = stage_rows(spec, plan, plan.width);
  if (kernel) plan.kernels.push_back(*kernel);
  return kernel.has_value();
}

// The columns of a strided axis are staged as rows, if a block can take all those of a sample.
void plan_small_samples(const OpSpec& spec, Plan& plan, const Sizes& sizes) {
  if (sizes.channels == 0) return;
  std::optional<KernelPlan> kernel = stage_rows(spec, plan, sizes.channels);
  if (!kernel || sizes.spatial > kernel->rows_in_block()) return;
  kernel->interleaved = true;
  plan.kernels.push_back(*kernel);
}

void plan_team(const OpSpec& spec, Plan& plan, Schedule schedule, View view, std::int64_t line) {
  const int block = plan.block_or(h100::kTeamBlock);
  const Footprint registers = footprint(spec, plan);
  const int budget = h100::register_budget(block);
  const int packs = std::clamp(budget / h100::kTeamBlocksPerSm / registers.lazy, 1, h100::kTeamPacks);
  const int min_blocks = plan.block_pinned() ? 1 : h100::kTeamBlocksPerSm;
  // A channels-last tile keeps each column's parts and parameters in registers, beside its packs.
  const bool keeps_columns = schedule == Schedule::columns && view == View::channels_last;
  KernelPlan kernel{.schedule = schedule,
                    .view = view,
                    .block = block,
                    .packs = packs,
                    .min_blocks = keeps_columns && packs >= h100::kRoomyTileBatch ? 1 : min_blocks,
                    .eager = schedule == Schedule::wide_row && packs * registers.eager <= budget};
  add_variants(spec, plan, kernel, line % plan.pack == 0);
  if (keeps_columns && line % plan.pack == 0) {
    kernel.variant = Variant::resident;
    kernel.min_blocks = min_blocks;
    kernel.aligned = true;
    plan.kernels.push_back(kernel);
  }
}

// `sizes` leaves out the axes that are -1, so it holds the least that a launch can have.
void plan_short_groups(const OpSpec& spec, Plan& plan, const Sizes& sizes) {
  const bool fills_words = plan.pack * size_of(spec.dtype) >= kRegisterBytes;  // or shared memory would have gaps
  if (!fills_words || plan.group_width * sizes.spatial > h100::kLongestShortGroup) return;
  plan.kernels.push_back({.schedule = Schedule::short_groups,
                          .variant = Variant::aligned,
                          .view = View::short_lines,
                          .block = plan.block_or(h100::kShortGroupsBlock),
                          .packs = 1,
                          .aligned = true});
}

// A tile is whole groups and whole packs, and no wider than a block.
bool tile_fits(const Plan& plan) {
  const int block = plan.block_or(h100::kManyWavesBlock);
  return std::lcm<std::int64_t>(plan.group_width, plan.pack) / plan.pack <= block &&
         block * kernels::parts_in_pack(plan.pack, plan.group_width) * plan.norm.part_bytes <= h100::kMostTilePartBytes;
}

// Pixels whose channels are not whole packs of the widest kind get narrower packs, or shifted ones. Several pixels
// together need neither.
void plan_folded_pixels(const OpSpec& spec, Plan& plan, const Sizes& sizes) {
  if (plan.block_pinned() || plan.choice.pack_size != 0) return;
  Plan wide = plan;
  set_pack(spec, wide, 0);
  const int pixels = runs_in_whole_packs(sizes.channels, wide.pack);
  if (pixels == 1 || pixels * sizes.channels / wide.pack > h100::kManyWavesBlock ||
      spec.groups * plan.norm.part_bytes > h100::kMostMailboxBytes) {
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

void plan_rows(const OpSpec& spec, Plan& plan, const Sizes& sizes) {
  if (!plan.pipeline.reduces()) {
    set_pack(spec, plan, 0);
    plan_elementwise(spec, plan);
    return;
  }
  plan.width = sizes.channels / (spec.gated ? 2 : 1);
  set_pack(spec, plan, plan.width);
  const bool fits_block = !plan.choice.wide_row && (plan_staged_rows(spec, plan) || plan_row(spec, plan));
  if (fits_block) return;
  plan_team(spec, plan, Schedule::wide_row, View::trailing, plan.width);
  if (!plan.choice.wide_row) plan_spread_row(spec, plan);
}

void plan_groups(const OpSpec& spec, Plan& plan, const Sizes& sizes) {
  plan.group_width = sizes.channels / spec.groups;
  if (!sizes.channels_last) {
    set_pack(spec, plan, 0);
    plan_team(spec, plan, Schedule::wide_row, View::channels_first, 0);
    plan_short_groups(spec, plan, sizes);
    return;
  }
  set_pack(spec, plan, sizes.channels, h100::kNarrowestTileAccessBytes);
  if (plan.group_width * size_of(spec.dtype) < h100::kWideGroupBytes && tile_fits(plan) && !plan.choice.wide_row) {
    plan_team(spec, plan, Schedule::columns, View::channels_last, sizes.channels);
    plan_folded_pixels(spec, plan, sizes);
  } else {
    set_pack(spec, plan, plan.group_width);
    plan_team(spec, plan, Schedule::wide_row, View::channels_last, plan.group_width);
  }
}

// A strided axis that fits in the registers of a block, whose lanes cover a cache line or at least two sectors.
void plan_strips(const OpSpec& spec, Plan& plan, const Sizes& sizes) {
  const int pack_bytes = plan.pack * bytes_of(spec, {Role::x});
  const auto threads_taking = [&](int bytes) {
    const int packs = bytes / std::max(plan.pack * bytes_of(spec, kStreams), plan.held_pack_bytes);
    return divide_up(sizes.channels, std::clamp(packs, 1, h100::kMostRowPacks));
  };
  std::int64_t lanes = h100::kStripBytes / pack_bytes;
  std::int64_t least_threads = threads_taking(h100::kStripThreadBytes);
  if (lanes * least_threads > h100::kWidestRowBlock) least_threads = threads_taking(2 * h100::kStripThreadBytes);
  if (lanes * least_threads > h100::kWidestRowBlock) lanes /= 2;
  if (sizes.channels == 0 || lanes * least_threads > h100::kWidestStripBlock) return;
  while (lanes * least_threads < h100::kNarrowestStripBlock) lanes *= 2;

  const auto block = static_cast<int>(round_up(lanes * least_threads, kWarp));
  const auto threads = static_cast<int>(block / lanes);
  const auto real_bytes = static_cast<int>(size_of(spec.real_dtype()));
  const int sets = kernels::strip_sets(plan.norm.result_bytes, real_bytes);
  const auto shared_bytes =
      static_cast<int>(plan.pack * (lanes * (plan.norm.result_bytes + real_bytes) + sets * block * real_bytes));
  if (shared_bytes > kPortableSharedBytes) return;
  plan.kernels.push_back({.schedule = Schedule::strips,
                          .variant = Variant::aligned,
                          .view = View::channels_first,
                          .block = block,
                          .packs = static_cast<int>(divide_up(sizes.channels, threads)),
                          .rows = {.width = sizes.channels, .threads = threads, .shared_bytes = shared_bytes},
                          .aligned = true});
}

void plan_columns(const OpSpec& spec, Plan& plan, const Sizes& sizes) {
  set_pack(spec, plan, has_fixed_lines(spec) ? sizes.spatial : 0);
  plan_team(spec, plan, Schedule::columns, View::channels_first, 0);
  plan.may_fold = plan.pack > 1 && (!has_fixed_lines(spec) || sizes.spatial % plan.pack != 0);
  plan_small_samples(spec, plan, sizes);
  const bool never_whole = has_fixed_lines(spec) && sizes.spatial % plan.pack != 0;
  if (spec.kind != OpKind::l2_norm && !never_whole && !plan.block_pinned()) plan_strips(spec, plan, sizes);
}

}  // namespace

int runs_in_whole_packs(std::int64_t length, int pack) {
  return pack >> std::min(std::countr_zero(static_cast<std::uint64_t>(length)), floor_log2(pack));
}

std::size_t passed_bytes(const OpSpec& spec) {
  if (spec.kind == OpKind::qkv) return sizeof(kernels::HeadArguments);
  return sizeof(kernels::Arguments) + spec.tensors.count() * sizeof(kernels::Matrix);
}

Plan make_plan(const OpSpec& spec, Target target, const Choice& choice) {
  Plan plan{.target = target, .choice = choice, .pipeline = pipeline_of(spec), .norm = {}};
  plan.norm = plan.pipeline.norm();
  plan.largest_part_bytes =
      spec.real_dtype() == DType::f64 ? sizeof(kernels::LargestPart<double>) : sizeof(kernels::LargestPart<float>);
  const Sizes sizes = sizes_of(spec, spec.shape);
  switch (unit_kind(spec)) {
    case UnitKind::row:
      (spec.kind == OpKind::qkv ? plan_heads : plan_rows)(spec, plan, sizes);
      break;
    case UnitKind::group:
      plan_groups(spec, plan, sizes);
      break;
    case UnitKind::column:
      plan_columns(spec, plan, sizes);
      break;
  }
  for (KernelPlan& kernel : plan.kernels) {
    if (kernel.folds_pixels) continue;
    kernel.pack = plan.pack;
    kernel.held_pack_bytes = plan.held_pack_bytes;
  }
  return plan;
}

std::string_view name_of(Schedule value) {
  switch (value) {
    FUSEJIT_NAMED(elementwise);
    FUSEJIT_NAMED(row);
    FUSEJIT_NAMED(staged_rows);
    FUSEJIT_NAMED(wide_row);
    FUSEJIT_NAMED(columns);
    FUSEJIT_NAMED(short_groups);
    FUSEJIT_NAMED(strips);
    FUSEJIT_NAMED(heads);
  }
  return kUnnamed;
}

std::string_view name_of(View value) {
  switch (value) {
    FUSEJIT_NAMED(trailing);
    FUSEJIT_NAMED(channels_first);
    FUSEJIT_NAMED(channels_last);
    FUSEJIT_NAMED(short_lines);
  }
  return kUnnamed;
}

std::string_view describe(Variant variant) {
  switch (variant) {
    case Variant::any_alignment:
      return "any alignment";
    case Variant::aligned:
      return "aligned";
    case Variant::few_rows:
      return "few rows";
    case Variant::resident:
      return "resident";
  }
  return kUnnamed;
}

}  // namespace fusejit::detail
