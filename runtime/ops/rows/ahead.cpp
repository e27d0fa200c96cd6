// Which launches prefetch their streams ahead of their blocks, and how far: see access/ahead.cuh.
#include "runtime/ops/rows/schedules.hpp"

namespace fusejit::detail::rows {

int bytes_to_prefetch(const OpSpec& spec) {
  if (combines(spec) || spec.has(Role::row_counts)) return 0;  // they read only some rows
  const int read = moved_bytes(spec, kStreams - per_channel(spec));
  const double written = moved_bytes(spec, kFullSize - kStreams) - (spec.writes_fp4() ? 0.5 : 0);
  // A prefetched byte passes through L2 once more, for which an op that mostly reads has no time to spare.
  return 100 * read <= written * fit::kAheadReadPercent ? read : 0;
}

bool prefetches_ahead(const Plan& plan, const KernelPlan& kernel) {
  if (plan.prefetched_bytes == 0 || kernel.variant == Variant::few_rows) return false;
  switch (kernel.schedule) {
    case Schedule::elementwise:
    case Schedule::staged_rows:
      return true;
    case Schedule::row:
      // Rows that fill some lanes of one warp never wait at a barrier, and so keep enough loads in flight.
      return kernel.rows.threads > kWarp || kernel.rows.width != i64{kernel.rows.threads} * kernel.packs * kernel.pack;
    case Schedule::wide_row:
      // A ring has all of its slice in flight. A misaligned x has no ring, so its block asks for its own slice.
      return plan.holds_x && !kernel.aligned && kernel.view != View::channels_last;
    case Schedule::columns:
    case Schedule::short_groups:
    case Schedule::strips:
      break;
  }
  return false;
}

kernels::Ahead ahead_of(const Plan& plan, const Sizes& sizes, const Geometry& geometry, const Capacity& capacity) {
  const KernelPlan& kernel = plan.kernels[geometry.kernel];
  if (!kernel.prefetches_ahead || geometry.blocks == 0 || geometry.scratch_bytes != 0) return {};
  const i64 lead_bytes = kernel.has_teams() ? 0 : i64{capacity.sms} * fit::kAheadBytesPerSm;
  // A prefetch is whole runs of 16 bytes, and starts up to one before its share.
  const i64 lead = lead_bytes / plan.prefetched_bytes + kAccessBytes;
  const i64 share = round_up(divide_up(sizes.elements(), geometry.blocks), kAccessBytes);
  if (lead >= sizes.elements() || share * plan.prefetched_bytes > fit::kLargestShareBytes) return {};
  return {.blocks = static_cast<kernels::u32>((sizes.elements() - lead) / share),
          .share = static_cast<kernels::u32>(share),
          .lead = static_cast<kernels::u32>(lead)};
}

}  // namespace fusejit::detail::rows
