// A strided axis that fits in the registers of a block, whose lanes cover a cache line or at least two sectors.
#include "runtime/ops/rows/schedules.hpp"

namespace fusejit::detail::rows {
namespace {

// Where lines are not whole sectors, adjacent strips write parts of the same ones. That costs narrow strips more than
// the columns schedule takes, unless the norm has moments to join there.
bool suits_lines(const Plan& plan, const KernelPlan& kernel, i64 length) {
  const int strip_bytes = kernel.block / kernel.rows.threads * plan.pack * plan.x_bytes;
  return is_whole(length, plan) &&
         (!splits_sectors(length, plan) || strip_bytes > fit::kStripBytes || plan.norm.has_moments);
}

}  // namespace

void plan_strips(const OpSpec& spec, Plan& plan, const Sizes& sizes) {
  if (plan.block_pinned()) return;
  const int pack_bytes = plan.pack * plan.x_bytes;
  const auto threads_taking = [&](int bytes) {
    const int packs = bytes / std::max(plan.pack * bytes_of(spec, kStreams), plan.held_pack_bytes);
    return divide_up(sizes.channels, std::clamp(packs, 1, fit::kMostRowPacks));
  };
  std::int64_t lanes = fit::kStripBytes / pack_bytes;
  std::int64_t least_threads = threads_taking(fit::kStripThreadBytes);
  // With one reduction, strips that are twice as wide suit the memory better.
  if (!plan.norm.has_moments && 2 * lanes * threads_taking(2 * fit::kStripThreadBytes) <= fit::kWidestRowBlock) {
    lanes *= 2;
  }
  if (lanes * least_threads > (plan.norm.has_moments ? fit::kWidestMomentsStripBlock : fit::kWidestRowBlock)) {
    least_threads = threads_taking(2 * fit::kStripThreadBytes);
  }
  if (lanes * least_threads > fit::kWidestRowBlock) {
    if (spec.kind == OpKind::l2_norm) return;  // it has so little arithmetic that wide tiles are as fast
    lanes /= 2;
  }
  if (sizes.channels == 0 || lanes * least_threads > fit::kWidestStripBlock) return;
  while (lanes * least_threads < fit::kNarrowestStripBlock) lanes *= 2;

  const auto block = static_cast<int>(round_up(lanes * least_threads, kWarp));
  const auto threads = static_cast<int>(block / lanes);
  const auto real_bytes = static_cast<int>(size_of(spec.real_dtype()));
  const int sets = kernels::strip_sets(plan.norm.result_bytes, real_bytes);
  const auto shared_bytes =
      static_cast<int>(plan.pack * (lanes * (plan.norm.result_bytes + real_bytes) + sets * block * real_bytes));
  const KernelPlan kernel{.schedule = Schedule::strips,
                          .variant = Variant::aligned,
                          .view = View::channels_first,
                          .block = block,
                          .packs = static_cast<int>(divide_up(sizes.channels, threads)),
                          .rows = {.width = sizes.channels, .threads = threads, .shared_bytes = shared_bytes},
                          .aligned = true};
  if (shared_bytes <= kPortableSharedBytes && (!has_fixed_lines(spec) || suits_lines(plan, kernel, sizes.spatial))) {
    plan.kernels.push_back(kernel);
  }
}

std::optional<Geometry> strips_grid(const Plan& plan, const Sizes& sizes, bool aligned, const Capacity& /*capacity*/,
                                    kernels::Arguments& args) {
  const KernelPlan& kernel = plan.kernel_for(Schedule::strips, true);
  if (!aligned || !suits_lines(plan, kernel, sizes.spatial)) return std::nullopt;
  args.rows = sizes.outer * sizes.spatial;
  args.columns = sizes.spatial;
  args.line_chunks = make_divisor(sizes.spatial / plan.pack);
  return plan.grid_of(kernel, divide_up(args.rows / plan.pack, kernel.block / kernel.rows.threads),
                      kernel.rows.shared_bytes);
}

}  // namespace fusejit::detail::rows
