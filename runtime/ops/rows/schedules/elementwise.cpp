// Rows without a reduction, of any width.
#include "runtime/ops/rows/schedules.hpp"

namespace fusejit::detail::rows {

void plan_elementwise(const OpSpec& spec, Plan& plan) {
  // Where a rotation leaves a pack less than one access, a thread takes several, to make up for finding its place.
  const int pack_bytes = plan.pack * plan.x_bytes;
  const int packs = spec.rope && pack_bytes < kAccessBytes ? fit::kShortPacks : 1;
  const int block = block_to_move(fit::kElementwiseBlock, kWarp * packs * plan.pack * moved_bytes(spec));
  add_variants(spec, plan, {.schedule = Schedule::elementwise, .block = plan.block_or(block), .packs = packs}, true);
}

std::optional<Geometry> elementwise_grid(const Plan& plan, const Sizes& sizes, bool aligned, const Capacity& capacity,
                                         kernels::Arguments& args) {
  const KernelPlan& kernel = plan.kernel_for(Schedule::elementwise, aligned && is_whole(sizes.channels, plan));
  const std::int64_t packs = std::max<std::int64_t>(divide_up(sizes.channels, plan.pack * kernel.packs), 1);
  const auto chunks = [&](int lanes_log2) { return ((packs - 1) >> lanes_log2) + 1; };
  // A row gets whole chunks of threads, so that it starts at a warp's edge if it can. The chunk is the largest power of
  // two that leaves few threads idle at the row's end.
  const auto wasteful = [&](int lanes_log2) {
    const std::int64_t covered = chunks(lanes_log2) << lanes_log2;
    // Halving a chunk of four lanes would split sectors, which only a tiny row makes up for.
    return covered > packs + (1 << lanes_log2 > fit::kLeastRowLanes ? packs / fit::kPacksPerIdleThread : packs);
  };
  // Few blocks all start at once, and smaller ones reach more SMs.
  const bool few = sizes.outer * packs <= std::int64_t{capacity.sms} * kMostThreadsPerSm;
  const int threads = few ? plan.block_or(fit::kElementwiseBlock) : kernel.block;
  int lanes_log2 = std::countr_zero(static_cast<unsigned>(threads));
  while ((1 << lanes_log2) > plan.min_lanes && wasteful(lanes_log2)) --lanes_log2;
  args.lanes_log2 = lanes_log2;
  args.line_chunks = make_divisor(chunks(lanes_log2));
  Geometry geometry = plan.grid_of(kernel, divide_up((sizes.outer * args.line_chunks.value) << lanes_log2, threads));
  geometry.threads = threads;
  return geometry;
}

}  // namespace fusejit::detail::rows
