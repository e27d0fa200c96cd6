// Narrow rows that are not whole packs, and the columns of a strided axis in small samples.
#include "runtime/ops/rows/schedules.hpp"

namespace fusejit::detail::rows {
namespace {

// Nothing if a row is too wide for a warp. Such rows gain little from staging, since shifting costs them less.
std::optional<KernelPlan> stage_rows(const OpSpec& spec, const Plan& plan, std::int64_t width) {
  const int wanted_values = std::min(fit::kStagedValues, fit::kStagedBytes / moved_bytes(spec));
  const std::int64_t threads =
      plan.choice.row_threads != 0 ? plan.choice.row_threads : power_of_two_above(divide_up(width, wanted_values));
  const std::int64_t values = divide_up(width, threads);
  const int block = plan.block_or(fit::kNarrowRowsBlock);
  const std::int64_t round_bytes = block / threads * width * moved_bytes(spec);
  if (threads > kWarp || values > fit::kMostStagedValues || round_bytes > kPortableSharedBytes) return std::nullopt;

  const auto rounds = static_cast<int>(divide_up(fit::kLeastBlockBytes, round_bytes));
  // Shared memory limits the blocks on an SM. Without a cap to fill, the assembler saves registers all the same, by
  // putting off the loads of the parameters.
  const int min_blocks = plan.block_pinned() ? 0 : fit::kStagedBlocksPerSm;
  return KernelPlan{.schedule = Schedule::staged_rows,
                    .block = block,
                    .packs = static_cast<int>(divide_up(values, plan.pack)),
                    .min_blocks = min_blocks,
                    .rows = {width, static_cast<int>(threads), rounds,
                             static_cast<int>(rounds * round_bytes) +
                                 spec.tensors.among(kFullSize).count() * kernels::kImagePadding}};
}

}  // namespace

bool plan_staged_rows(const OpSpec& spec, Plan& plan) {
  if (plan.width % plan.pack == 0 || spec.has(Role::row_counts) || combines(spec)) return false;
  const std::optional<KernelPlan> kernel = stage_rows(spec, plan, plan.width);
  if (!kernel) return false;
  plan.schedule = Schedule::staged_rows;
  plan.kernels.push_back(*kernel);
  return true;
}

// The columns of a strided axis are staged as rows, if a block can take all those of a sample.
void plan_small_samples(const OpSpec& spec, Plan& plan, const Sizes& sizes) {
  if (sizes.channels == 0) return;
  std::optional<KernelPlan> kernel = stage_rows(spec, plan, sizes.channels);
  if (!kernel || sizes.spatial > kernel->rows_in_block()) return;
  kernel->interleaved = true;
  plan.kernels.push_back(*kernel);
}

std::optional<Geometry> staged_rows_grid(const Plan& plan, const Sizes& sizes, bool /*aligned*/,
                                         const Capacity& /*capacity*/, kernels::Arguments& args) {
  const KernelPlan& kernel = plan.kernel_for(Schedule::staged_rows, false);
  i64 rows_in_block = kernel.rows_in_block();
  if (kernel.interleaved) {
    if (sizes.spatial > rows_in_block) return std::nullopt;
    // The columns of a strided axis are the rows here, and a block takes those of whole samples.
    args.rows = sizes.outer * sizes.spatial;
    args.team.line_length = make_divisor(sizes.spatial);
    args.team.slice_length = rows_in_block = rows_in_block / sizes.spatial * sizes.spatial;
  }
  return plan.grid_of(kernel, divide_up(args.rows, rows_in_block), kernel.rows.shared_bytes);
}

}  // namespace fusejit::detail::rows
