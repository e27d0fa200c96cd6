#include "runtime/ops/linear/stream_weights.hpp"

#include "runtime/ops/linear/holdings.hpp"
#include "runtime/planning/render.hpp"

namespace fusejit::detail::linear {
namespace {

using kernels::kLinearRows;
using kernels::kTileColumns;
using kernels::kWarp;

// From timings on an H200.
constexpr int kWarps = 8;
constexpr int kUnalignedWarps = 12;  // whose copies pass through registers, so that they often wait
constexpr int kMostWarps = 16;
constexpr int kMostPieces = 16;  // of a slice, whose x a warp has in registers
constexpr int kSliceBytes = 2 << 10;
constexpr int kLargestStageBytes = 32 << 10;
constexpr int kLeastBulkBytes = 1 << 10;  // of a copy, for the copy engine to keep up with the memory
constexpr int kFastBulkBytes = 2 << 10;   // and for one warp to start copies fast enough
constexpr int kLargeWeightBytes = 200 << 20;
constexpr int kEnoughPanels = 128;    // to give most SMs one
constexpr int kPrefetchedStages = 2;  // more would hold up the copies of a block that starts late

// Whether aligned tensors would have all their lines in whole pieces.
bool is_whole_pieces(const OpSpec& spec) {
  const auto is_whole = [&](std::int64_t values) { return values * size_of(spec.dtype) % kAccessBytes == 0; };
  return is_whole(spec.width()) && std::ranges::all_of(weights_of(spec), [&](const WeightRow& row) {
           return !spec.transposed || is_whole(spec.*row.columns / (gating_of(spec) == Gating::halves ? 2 : 1));
         });
}

int threads_of(const StreamPlan& plan, const StreamKernel& kernel) { return (plan.warps + kernel.producers) * kWarp; }

KernelSource source_of(const OpSpec& spec, const StreamPlan& plan, const StreamKernel& kernel) {
  KernelSource source{"linear", "stream_weights", describe(kernel.variant), "LinearArguments",
                      threads_of(plan, kernel)};
  source.min_blocks = plan.warps <= kWarps ? 2 : 1;
  source.type("Parameter", name_of(dtype_of(spec, Role::norm_weight)));
  source.type("Activation", fmt::format("activations::{}", name_of(spec.activation)));
  source.constant("kWidth", spec.width());
  source.constant("kWarps", plan.warps);
  source.constant("kPieces", plan.pieces);
  source.constant("kColumns", plan.columns);
  source.constant("kChunk", plan.chunk_bytes() / size_of(spec.dtype));
  source.constant("kChunks", plan.chunks);
  source.constant("kStageBytes", kernel.stage_bytes);
  source.constant("kWeights", weights_of(spec).size());
  source.constant("kGating", fmt::format("Gating::{}", name_of(gating_of(spec))));
  source.constant("kTransposed", spec.transposed);
  source.constant("kCopyEngine", kernel.producers > 0);
  source.constant("kNormalizes", normalizes(spec));
  source.constant("kCenters", spec.norm_kind == NormKind::layer);
  source.constant("kHasNormWeight", spec.has(Role::norm_weight));
  source.constant("kHasNormBias", spec.has(Role::norm_bias));
  source.constant("kRoundsBeforeWeight", spec.round_before_weight);
  source.constant("kHasBiases", spec.tensors.among({Role::bias, Role::bias2, Role::bias3}).any());
  source.constant("kClampsGate", spec.clamps_gate());
  source.constant("kHasYResidual", spec.has(Role::y_residual));
  if (has_experts(spec)) source.constant("kChoices", plan.choices);
  source.flag("kAligned", kernel.variant == Variant::aligned);
  return source;
}

// The engine needs long runs; a tile of a [K, N] weight would need a tensor map for each launch. Over the largest
// weights, the warps' own copies are 2 to 5% quicker.
StreamKernel aligned_kernel(const OpSpec& spec, const StreamPlan& plan, Target target) {
  const int line_bytes = plan.chunk_bytes();
  const std::int64_t columns = outputs_of(spec) * (spec.gated ? 2 : 1) * std::max(plan.choices, 1);
  const bool is_large = columns * spec.width() >= kLargeWeightBytes / static_cast<int>(size_of(spec.dtype));
  if (target.has_copy_engine() && !spec.transposed && line_bytes >= kLeastBulkBytes && !is_large) {
    return {Variant::aligned, line_bytes < kFastBulkBytes ? 2 : 1, plan.columns * (line_bytes + kernels::kLinePadding),
            kernels::kMostStages};
  }
  return {Variant::aligned, 0, plan.columns * line_bytes, target.copies_in_background() ? kernels::kMostCopyGroups : 1};
}

struct Share {
  int blocks;  // that there is room for
  int panels;  // the most in a block
  Holdings held;
};

// The GPU puts a block wherever there is room, and an SM with two blocks among SMs with one holds up the launch by a
// fifth. So a long launch has two blocks for every SM, which makes way for the next launch as its blocks end. A brief
// one has one, beside which the next launch fills its ring.
Share share_for(const StreamPlan& plan, const StreamKernel& kernel, const Load& load, const Capacity& capacity) {
  const auto share_among = [&](int blocks, int budget) {
    const auto most = static_cast<int>(round_up(divide_up(load.panels, blocks), plan.sides));
    return Share{blocks, most, {plan, kernel, {most, load.chunks, load.rows}, budget}};
  };
  const Share one = share_among(capacity.sms, capacity.shared_for_half_an_sm());
  const bool suits_one = plan.prefers_one_block && load.rows <= kLinearRows / 2;  // more need a second block's warps
  if (one.held.has_all_weights || (suits_one && one.held.is_steady)) return one;
  const Share two = share_among(2 * capacity.sms, capacity.shared_for_half_an_sm());
  const bool suits_two = plan.warps <= kWarps && (!plan.prefers_one_block || two.panels < one.panels);
  return suits_two && two.held.is_steady ? two : share_among(capacity.sms, capacity.shared_per_block);
}

}  // namespace

int warps_of(const OpSpec& spec, const Choice& choice) { return pinned_warps(spec, choice, kWarps, kMostWarps); }

StreamPlan sizes_of(const OpSpec& spec, Target target, const Choice& choice) {
  const auto size = static_cast<int>(size_of(spec.dtype));
  StreamPlan plan{.columns = kTileColumns};
  plan.sides = gating_of(spec) == Gating::two_weights || gating_of(spec) == Gating::halves ? 2 : 1;
  plan.choices = static_cast<int>(spec.experts_per_token);
  plan.sums_experts = sums_experts(spec);
  const std::int64_t outputs = outputs_of(spec) * (plan.sums_experts ? 1 : std::max(plan.choices, 1));
  const auto has_enough_of = [&](int columns) { return outputs >= std::int64_t{columns} * kEnoughPanels; };
  const bool has_room = target.sm > 75;  // 99 KB of shared memory, and not 64
  int slice_bytes = kSliceBytes;
  // A row of a [K, N] weight is read a panel wide, and an SM gets no more rows a second for their being short. Wide
  // panels have many sums to update, so their slices are deep too.
  if (spec.transposed) {
    const bool is_deep = has_room && is_whole_pieces(spec);
    plan.columns = (has_enough_of(2 * kTileColumns) ? 2 : 1) * kSectorBytes / size;
    if (is_deep && has_enough_of(8 * kTileColumns)) plan.columns = kCacheLineBytes / size;
    if (is_deep) slice_bytes *= plan.columns * size == kCacheLineBytes ? 4 : 2;
    plan.prefers_one_block = is_deep && size == 2;
  }
  plan.pieces = std::min(slice_bytes / kAccessBytes / plan.columns, kMostPieces);
  const std::int64_t slices = divide_up(spec.width() * size, std::int64_t{plan.pieces} * kAccessBytes);
  const bool needs_more = choice.block_size == 0 && has_room && !is_whole_pieces(spec);
  // The list of so many visits takes the shared memory that the other warps' share of x would need.
  const bool has_long_list = choice.block_size == 0 && plan.choices > kernels::kMostChoices / 2;
  const int most_warps = (needs_more ? kUnalignedWarps : warps_of(spec, choice)) / (has_long_list ? 2 : 1);
  plan.chunks = static_cast<int>(divide_up(slices, std::min(most_warps, kLargestStageBytes / slice_bytes)));
  plan.warps = static_cast<int>(divide_up(slices, plan.chunks));
  // A short K leaves few warps, which then need more work in a stage.
  if (!spec.transposed && plan.warps <= kWarps / 2 && has_enough_of(2 * kTileColumns)) plan.columns *= 2;
  plan.statistics_bytes = normalizes(spec) ? 2 * kLinearRows * plan.warps * kRegisterBytes : 0;
  return plan;
}

OpPlan plan_stream(const OpSpec& spec, Target target, const Choice& choice) {
  StreamPlan stream = sizes_of(spec, target, choice);
  stream.kernels = {{Variant::any_alignment, 0, stream.columns * stream.chunk_bytes()}};
  if (is_whole_pieces(spec)) stream.kernels.push_back(aligned_kernel(spec, stream, target));

  OpPlan plan{fmt::format("stream_weights schedule, {} warps, {} columns by {} values a stage", stream.warps,
                          stream.columns, stream.chunk_bytes() / size_of(spec.dtype)),
              sizeof(kernels::LinearArguments),
              static_cast<int>(Holdings(stream, stream.kernels.back(), kLinearRows).bytes())};
  for (const StreamKernel& kernel : stream.kernels) plan.kernels.push_back(source_of(spec, stream, kernel));
  plan.bind = [=](const Capacity& capacity) { return bind_stream(spec, target, choice, stream, capacity); };
  return plan;
}

Geometry stream_grid(const StreamPlan& plan, bool aligned, const Capacity& capacity, kernels::LinearArguments& args) {
  const StreamKernel& kernel = aligned ? plan.kernels.back() : plan.kernels.front();
  const std::int64_t row_groups = divide_up(args.rows, kLinearRows);
  const int rows = static_cast<int>(std::min<std::int64_t>(args.rows, kLinearRows));
  // The grid is made for rows that choose as many different experts as they can, and serves any choice.
  const int visits = plan.choices != 0 ? std::min(rows * plan.choices, static_cast<int>(args.experts.count)) : 1;
  const int panels = args.panels * (plan.sums_experts ? 1 : visits);
  const int chunks = plan.chunks * (plan.sums_experts ? visits : 1);
  const auto [room, block_panels, held] = share_for(plan, kernel, {panels, chunks, rows}, capacity);

  args.row_groups = make_divisor(row_groups);
  // Only the kernel knows how many panels the chosen experts have, so no fewer blocks are sure to do as well.
  const bool lists_experts = plan.choices != 0 && !plan.sums_experts;
  args.sharers = make_divisor(lists_experts ? std::min(room, panels / plan.sides) : divide_up(panels, block_panels));
  args.stages = held.stages;
  args.span = held.span;
  args.group_panels = held.group_panels;
  args.held_rows = rows;
  args.rows_log2 = floor_log2(power_of_two_above(rows));
  args.x_offset = static_cast<int>(held.x_offset());
  args.sums_offset = static_cast<int>(held.sums_offset());
  args.statistics_offset = static_cast<int>(held.statistics_offset());
  args.experts.visits_offset = static_cast<int>(held.visits_offset());
  const bool is_brief = held.has_all_weights && row_groups * args.sharers.value <= capacity.sms;
  args.prefetched_stages = is_brief ? held.stages : std::min(held.stages, kernel.producers > 0 ? kPrefetchedStages : 0);
  if (plan.choices != 0) args.prefetched_stages = 0;
  args.releases_first = is_brief && args.constant_weights && args.release_successor;
  // No block asks for less than half an SM: kernels share one only if it is divided for them both.
  return {.kernel = static_cast<int>(&kernel - plan.kernels.data()),
          .threads = threads_of(plan, kernel),
          .blocks = row_groups * args.sharers.value,
          .shared_bytes = std::max(static_cast<int>(held.bytes()), capacity.shared_for_half_an_sm())};
}

}  // namespace fusejit::detail::linear
