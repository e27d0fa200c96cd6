// Rows that fit in the registers of part of a warp, a warp, a block or a cluster.
#include "runtime/ops/rows/schedules.hpp"

namespace fusejit::detail::rows {
namespace {

// How many of a row's `packs` a thread should take. Little work for each is fastest, down to where the reduction's
// shuffles would outweigh it.
std::int64_t wanted_packs(const OpSpec& spec, const Plan& plan, std::int64_t packs) {
  if (combines(spec)) return 1;  // which is several loads, and the next pack's wait for those
  const int stream_bytes = plan.pack * bytes_of(spec, kStreams);
  const bool is_long = packs > fit::kLongRowPacks;
  std::int64_t wanted = divide_up(
      plan.norm.has_moments || spec.rope || is_long ? fit::kThreadBytesIfCostly : fit::kThreadBytes, stream_bytes);
  // Shifting a ragged row's packs takes more instructions, so it can spare fewer for shuffles. A row within one warp
  // is exempt, because with fewer lanes its accesses would scatter.
  if (plan.width % plan.pack != 0 && packs > kWarp) {
    wanted = std::max(fit::kThreadBytesIfRagged / stream_bytes, fit::kLeastRaggedPacks);
  }
  return std::clamp<std::int64_t>(wanted, plan.pipeline.reduces_results() && is_long ? 2 : 1, fit::kMostWantedRowPacks);
}

// Part of a warp, or else a block of whole warps.
std::int64_t row_threads(const OpSpec& spec, const Plan& plan, std::int64_t packs) {
  if (plan.choice.row_threads != 0) return std::max(plan.choice.row_threads, plan.min_lanes);
  const bool shares_block =
      plan.width * moved_bytes(spec) < fit::kOneWarpRowBytes && packs <= fit::kMostRowPacks * kWarp;
  const auto threads_for = [&](std::int64_t per_thread) -> std::int64_t {
    const std::int64_t threads = std::min(divide_up(packs, per_thread), shares_block ? kWarp : packs);
    if (threads > kWarp) {
      return plan.block_or(static_cast<int>(std::min<std::int64_t>(round_up(threads, kWarp), fit::kWidestRowBlock)));
    }
    // Four lanes keep each access to whole sectors, but the moments of a tiny row cost more to join than that saves.
    const bool tiny = plan.norm.has_moments && plan.width * plan.x_bytes < fit::kTinyRowBytes;
    const std::int64_t least = std::min<std::int64_t>(packs, fit::kLeastRowLanes / (tiny ? 2 : 1));
    return power_of_two_above(std::max<std::int64_t>({threads, least, plan.min_lanes}));
  };

  // Threads come in steps, so some may be idle in a row's last pack. One more pack for each may fit much better.
  const std::int64_t wanted = wanted_packs(spec, plan, packs);
  const std::int64_t more = threads_for(wanted);
  const std::int64_t fewer = threads_for(wanted + 1);
  const bool fits_well = round_up(packs, more) <= percent_of(packs, 100 + fit::kIdlePercentInRows);
  const i64 more_idle = round_up(packs, more) - round_up(packs, fewer);
  // Where rows are not whole sectors, each further pack of a thread splits another sector between two stores.
  return fits_well || more_idle < 0 || (more_idle == 0 && splits_sectors(plan.width, plan)) ? more : fewer;
}

// For as many rows as make a block worth starting.
int row_block(const OpSpec& spec, const Plan& plan, int threads) {
  const std::int64_t row_bytes = plan.width * moved_bytes(spec);
  if (threads <= kWarp) {
    return plan.block_or(block_to_move(fit::kNarrowRowsBlock, kWarp / threads * row_bytes));
  }
  // The warps of a row that `row_counts` leaves out end early, and so could not join the barriers of the others.
  if (plan.block_pinned() || plan.choice.row_threads != 0 || spec.has(Role::row_counts)) return threads;
  const bool pairs = row_bytes < fit::kLeastBlockBytes && 2 * threads <= fit::kWidestRowBlock;
  return pairs ? 2 * threads : threads;
}

bool may_spread(const Plan& plan) { return plan.target.has_clusters() && !plan.block_pinned(); }

// The blocks that share each of these rows, with as many warps each. 0 if the GPU has no cluster that can hold one.
int row_members(const KernelPlan& kernel, std::int64_t rows, const Capacity& capacity) {
  int chosen = kernel.rows.threads <= kernel.block ? 1 : 0;
  for (int members = 2; members <= kPortableCluster && capacity.clusters[members] > 0; ++members) {
    if (kernel.rows.threads / kWarp % members != 0 || kernel.rows.threads > members * kernel.block) continue;
    if (chosen != 0 && rows * members > percent_of(capacity.sms, fit::kSpreadBlocksPercent)) break;
    chosen = members;
  }
  return chosen;
}

}  // namespace

bool plan_row(const OpSpec& spec, Plan& plan) {
  const std::int64_t packs = std::max<std::int64_t>(divide_up(plan.width, plan.pack), 1);
  const Footprint registers = footprint(spec, plan);
  const std::int64_t threads = row_threads(spec, plan, packs);
  const int block = row_block(spec, plan, static_cast<int>(threads));
  const std::int64_t per_thread = divide_up(packs, threads);
  if (per_thread * registers.lazy > fit::register_budget(block) || per_thread > fit::kMostRowPacks) return false;

  KernelPlan kernel{.schedule = Schedule::row,
                    .block = block,
                    .packs = static_cast<int>(per_thread),
                    .rows = {.width = plan.width, .threads = static_cast<int>(threads)}};
  const bool whole_packs = plan.width % plan.pack == 0;
  // Angles mostly come from device memory, so they should be in flight together with the streams.
  kernel.eager = spec.rope && per_thread * registers.eager <= fit::register_budget(block);
  add_variants(spec, plan, kernel, whole_packs);
  kernel.variant = Variant::few_rows;
  kernel.block = threads > kWarp ? kernel.rows.threads : plan.block_or(kWarp);
  kernel.aligned = true;
  kernel.min_blocks = 1;  // or the assembler saves registers by putting some loads off until others have arrived
  kernel.eager = spec.tensors.among(kParameters | broadcasting(spec) | kAngles).any() &&
                 per_thread * registers.eager <= percent_of(fit::register_budget(block), fit::kEagerBudgetPercent);
  kernel.spread = may_spread(plan) && threads > kWarp && plan.width > fit::kWidestUnspreadRow;
  if (whole_packs && (kernel.eager || kernel.spread)) plan.kernels.push_back(kernel);
  return true;
}

// A row that only a cluster's registers hold takes the place of wide_row's aligned variant. The cluster's threads take
// other packs, which gives the same bits only if the op's one reduction is a maximum.
void plan_spread_row(const OpSpec& spec, Plan& plan) {
  if (!may_spread(plan) || has_norm(spec) || plan.width % plan.pack != 0) return;
  const std::int64_t packs = plan.width / plan.pack;
  const std::int64_t per_thread = divide_up(packs, kPortableCluster * fit::kWidestRowBlock);
  if (per_thread * footprint(spec, plan).eager > fit::register_budget(fit::kWidestRowBlock)) return;
  const auto threads = static_cast<int>(round_up(divide_up(packs, per_thread), kPortableCluster * kWarp));
  std::erase_if(plan.kernels, [](const KernelPlan& kernel) { return kernel.variant == Variant::aligned; });
  plan.kernels.push_back({.schedule = Schedule::row,
                          .variant = Variant::aligned,
                          .block = std::min(threads, fit::kWidestRowBlock),
                          .packs = static_cast<int>(per_thread),
                          .rows = {.width = plan.width, .threads = threads},
                          .aligned = true,
                          .eager = true,
                          .spread = true});
}

std::optional<Geometry> row_grid(const Plan& plan, const Sizes& sizes, bool aligned, const Capacity& capacity,
                                 kernels::Arguments& args) {
  const KernelPlan* kernel = plan.find(Schedule::row, Variant::any_alignment);
  for (const Variant variant : {Variant::aligned, Variant::few_rows}) {
    const KernelPlan* faster = aligned && is_whole(sizes.channels, plan) ? plan.find(Schedule::row, variant) : nullptr;
    if (faster == nullptr || (faster->spread && row_members(*faster, sizes.outer, capacity) == 0)) continue;
    const bool few = sizes.outer * faster->rows.threads <= std::int64_t{capacity.sms} * fit::kFewRowsThreadsPerSm;
    if (variant == Variant::aligned || few) kernel = faster;
  }
  if (kernel == nullptr) return std::nullopt;

  const int warps = std::max(kernel->rows.threads, kernel->block) / kWarp;
  const int slots = kernel->rows.threads > kWarp ? kernels::kSlotSets * warps : 0;
  const int shared_bytes = slots * plan.largest_part_bytes;
  if (!kernel->spread) return plan.grid_of(*kernel, divide_up(sizes.outer, kernel->rows_in_block()), shared_bytes);
  const int members = row_members(*kernel, sizes.outer, capacity);
  args.team.members = make_divisor(members);
  args.team.link = members > 1 ? Link::cluster : Link::none;
  Geometry geometry = plan.grid_of(*kernel, sizes.outer * members, shared_bytes + kernels::kSignalBytes);
  geometry.threads = kernel->rows.threads / members;
  geometry.cluster = members;
  return geometry;
}

}  // namespace fusejit::detail::rows
