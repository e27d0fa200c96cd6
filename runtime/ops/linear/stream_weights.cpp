#include "runtime/ops/linear/stream_weights.hpp"

#include "runtime/ops/linear/holdings.hpp"
#include "runtime/ops/linear/narrow_weights.hpp"
#include "runtime/planning/render.hpp"

namespace fusejit::detail::linear {
namespace {

using kernels::kLinearRows;
using kernels::kWarp;

// From timings on an H200.
constexpr int kLeastBulkBytes = 1 << 10;  // of a copy, for the copy engine to keep up with the memory
constexpr int kFastBulkBytes = 2 << 10;   // and for one warp to start copies fast enough
constexpr int kLargeWeightBytes = 200 << 20;
constexpr int kPrefetchedStages = 2;  // more would hold up the copies of a block that starts late

int threads_of(const StreamPlan& plan, const StreamKernel& kernel) {
  return (plan.warps + kernel.producers + kernel.scale_warps) * kWarp;
}

void add_scales(KernelSource& source, const OpSpec& spec, const StreamPlan& plan, bool aligned) {
  const ScaleGrid grid = scale_grid_of(spec);
  source.type("Scale", name_of(grid.dtype));
  source.constant("kHasScales", spec.has(Role::weight_scale));
  source.constant("kHasStaticScales", spec.has(Role::weight_static_scale));
  source.constant("kScaleGroup", grid.values);
  source.constant("kScaleOutputs", grid.outputs);
  source.constant("kScaleAccess", aligned ? plan.scale_access : 1);
  source.constant("kAdjacentScales", aligned && plan.needs_adjacent_scales);
  source.constant("kScalesInWord", grid.in_element);
  source.constant("kSwizzlesScales", spec.swizzled_scales);
}

KernelSource source_of(const OpSpec& spec, const StreamPlan& plan, const StreamKernel& kernel) {
  KernelSource source{"linear", "stream_weights", describe(kernel.variant), "LinearArguments",
                      threads_of(plan, kernel)};
  source.min_blocks = plan.warps <= kWarps ? 2 : 1;
  source.type("Parameter", name_of(dtype_of(spec, Role::norm_weight)));
  source.type("Activation", fmt::format("activations::{}", name_of(spec.activation)));
  source.type("Code", name_of(weight_dtype_of(spec)));
  source.constant("kWidth", spec.width());
  source.constant("kWarps", plan.warps);
  source.constant("kScaleWarps", kernel.scale_warps);
  source.constant("kPieces", plan.pieces);
  source.constant("kColumns", plan.columns);
  source.constant("kChunk", plan.chunk_values());
  source.constant("kChunks", plan.chunks);
  source.constant("kStageBytes", kernel.stage_bytes);
  source.constant("kLineBytes", kernel.line_bytes);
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
  if (is_narrow(spec)) add_scales(source, spec, plan, kernel.variant == Variant::aligned);
  source.flag("kAligned", kernel.variant == Variant::aligned);
  return source;
}

StreamKernel kernel_of(const StreamPlan& plan, Variant variant, int producers, int most_stages) {
  // The engine's padding puts the lanes' reads in different banks.
  const int line_bytes = plan.line_bytes() + (producers == 0 ? 0 : (plan.is_narrow() ? 1 : 4) * kAccessBytes);
  const int scale_warps = producers == 0 || plan.scale_bytes == 0 ? 0 : (plan.warps > kWarps ? 2 : 1);
  return {variant, producers, scale_warps, line_bytes, plan.columns * line_bytes + plan.scale_bytes, most_stages};
}

// The engine needs long runs; a tile of a [K, N] weight would need a tensor map for each launch. Over the largest
// weights, the warps' own copies are 2 to 5% quicker.
StreamKernel aligned_kernel(const OpSpec& spec, const StreamPlan& plan, Target target) {
  const int line_bytes = plan.line_bytes();
  const std::int64_t columns = outputs_of(spec) * (spec.gated ? 2 : 1) * std::max(plan.choices, 1);
  const bool is_large = columns * spec.width() >= std::int64_t{kLargeWeightBytes} * 8 / plan.weight_bits;
  // Codes leave the warps no time for copies of their own.
  const bool suits_engine =
      plan.is_narrow() ? line_bytes >= kLeastBulkBytes / 2 : line_bytes >= kLeastBulkBytes && !is_large;
  if (target.has_copy_engine() && !spec.transposed && suits_engine) {
    return kernel_of(plan, Variant::aligned, line_bytes < kFastBulkBytes && !plan.is_narrow() ? 2 : 1,
                     kernels::kMostStages);
  }
  return kernel_of(plan, Variant::aligned, 0, target.copies_in_background() ? kernels::kMostCopyGroups : 1);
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

OpPlan plan_stream(const OpSpec& spec, Target target, const Choice& choice) {
  StreamPlan stream = sizes_of(spec, target, choice);
  stream.kernels = {kernel_of(stream, Variant::any_alignment, 0, 1)};
  if (is_whole_pieces(spec)) stream.kernels.push_back(aligned_kernel(spec, stream, target));

  OpPlan plan{fmt::format("stream_weights schedule, {} warps, {} columns by {} values a stage", stream.warps,
                          stream.columns, stream.chunk_values()),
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
  // And codes need every SM's warps, and not only the memory.
  const bool takes_all = (plan.choices != 0 && !plan.sums_experts) || plan.is_narrow();
  args.sharers = make_divisor(takes_all ? std::min(room, panels / plan.sides) : divide_up(panels, block_panels));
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
