#include "runtime/planning/geometry.hpp"

#include <algorithm>

#include "runtime/planning/columns_geometry.hpp"
#include "runtime/planning/folding.hpp"
#include "runtime/planning/h100_fit.hpp"
#include "runtime/planning/short_groups_geometry.hpp"
#include "runtime/planning/wide_row_geometry.hpp"
#include "runtime/support/integers.hpp"

namespace fusejit::detail {
namespace {

using kernels::kWarp;

Geometry elementwise_geometry(const Plan& plan, const KernelPlan& kernel, const Sizes& sizes,
                              kernels::Arguments& args) {
  const std::int64_t packs = std::max<std::int64_t>(divide_up(sizes.channels, plan.pack), 1);
  const auto chunks = [&](int lanes_log2) { return ((packs - 1) >> lanes_log2) + 1; };
  // A row gets whole chunks of threads, so that it starts at a warp's edge if it can. The chunk is the largest power of
  // two that leaves few threads idle at the row's end.
  const auto wasteful = [&](int lanes_log2) {
    const std::int64_t covered = chunks(lanes_log2) << lanes_log2;
    // Halving a chunk of four lanes would split sectors, which only a tiny row makes up for.
    return covered > packs + (1 << lanes_log2 > h100::kLeastRowLanes ? packs / h100::kPacksPerIdleThread : packs);
  };
  int lanes_log2 = std::countr_zero(static_cast<unsigned>(kernel.block));
  while ((1 << lanes_log2) > plan.min_lanes && wasteful(lanes_log2)) --lanes_log2;
  args.lanes_log2 = lanes_log2;
  args.line_chunks = make_divisor(chunks(lanes_log2));
  return {.blocks = divide_up((sizes.outer * args.line_chunks.value) << lanes_log2, kernel.block),
          .threads = kernel.block};
}

// The blocks that share each of these rows, with as many warps each. 0 if the GPU has no cluster that can hold one.
int row_members(const KernelPlan& kernel, std::int64_t rows, const Capacity& capacity) {
  int chosen = kernel.rows.threads <= kernel.block ? 1 : 0;
  for (int members = 2; members <= kPortableCluster && capacity.clusters[members] > 0; ++members) {
    if (kernel.rows.threads / kWarp % members != 0 || kernel.rows.threads > members * kernel.block) continue;
    if (chosen != 0 && rows * members > percent_of(capacity.sms, h100::kSpreadBlocksPercent)) break;
    chosen = members;
  }
  return chosen;
}

Geometry row_geometry(const Plan& plan, const KernelPlan& kernel, const Sizes& sizes, const Capacity& capacity,
                      kernels::Arguments& args) {
  const int slots = kernel.rows.threads > kWarp ? kernels::kSlotSets * kernel.rows.threads / kWarp : 0;
  const int shared_bytes = slots * plan.largest_part_bytes + kernel.rows.shared_bytes;
  if (!kernel.spread) {
    return {.blocks = divide_up(sizes.outer, kernel.rows_in_block()),
            .threads = kernel.block,
            .shared_bytes = shared_bytes};
  }
  const int members = row_members(kernel, sizes.outer, capacity);
  args.team.members = make_divisor(members);
  args.team.link = members > 1 ? kernels::Link::cluster : kernels::Link::none;
  return {.blocks = sizes.outer * members,
          .threads = kernel.rows.threads / members,
          .shared_bytes = shared_bytes + kernels::kSignalBytes,
          .cluster = members};
}

// The columns of a strided axis are the rows here, and a block takes those of whole samples.
Geometry small_samples_geometry(const KernelPlan& kernel, const Sizes& sizes, kernels::Arguments& args) {
  args.rows = sizes.outer * sizes.spatial;
  args.team.line_length = make_divisor(sizes.spatial);
  args.team.slice_length = kernel.rows_in_block() / sizes.spatial * sizes.spatial;
  return {.blocks = divide_up(args.rows, args.team.slice_length),
          .threads = kernel.block,
          .shared_bytes = kernel.rows.shared_bytes};
}

Geometry strips_geometry(const Plan& plan, const KernelPlan& kernel, const Sizes& sizes, kernels::Arguments& args) {
  args.rows = sizes.outer * sizes.spatial;
  args.columns = sizes.spatial;
  args.line_chunks = make_divisor(sizes.spatial / plan.pack);
  return {.blocks = divide_up(args.rows / plan.pack, kernel.block / kernel.rows.threads),
          .threads = kernel.block,
          .shared_bytes = kernel.rows.shared_bytes};
}

// The kernel of another schedule for small units, if the plan has one that suits the launch.
const KernelPlan* kernel_for_small_units(const Plan& plan, const Sizes& sizes, bool aligned, const Capacity& capacity) {
  if (plan.general().has_strided_axis()) {
    const KernelPlan* const staged = plan.find(Schedule::staged_rows, Variant::any_alignment);
    if (staged != nullptr && sizes.spatial <= staged->rows_in_block()) return staged;
    return aligned && (sizes.spatial & (plan.pack - 1)) == 0 ? plan.find(Schedule::strips, Variant::aligned) : nullptr;
  }
  const KernelPlan* const short_groups = plan.find(Schedule::short_groups, Variant::aligned);
  return short_groups != nullptr && aligned && has_short_groups(plan, sizes, capacity) ? short_groups : nullptr;
}

// All but the resident variant, which depends on the grid. `folded_lines` are taken as one.
const KernelPlan& choose_kernel(const Plan& plan, const Sizes& sizes, int folded_lines, bool aligned,
                                const Capacity& capacity) {
  const KernelPlan& general = plan.general();
  if (general.view == View::channels_first) {
    if (const KernelPlan* small = kernel_for_small_units(plan, sizes, aligned, capacity)) return *small;
  }
  if (general.view == View::channels_last && folded_lines > 1) return plan.kernels.end()[aligned ? -1 : -2];
  const std::int64_t line = general.view == View::channels_first ? sizes.spatial : sizes.channels;
  if (!aligned || (line * folded_lines & (plan.pack - 1)) != 0) return general;
  const bool few = sizes.outer * general.rows.threads <= std::int64_t{capacity.sms} * h100::kFewRowsThreadsPerSm;
  const KernelPlan* chosen = &general;
  for (const KernelPlan& kernel : plan.kernels) {
    const bool suits = kernel.variant == Variant::aligned || (kernel.variant == Variant::few_rows && few);
    const bool can_run = kernel.spread ? row_members(kernel, sizes.outer, capacity) != 0
                                       : kernel.schedule == general.schedule && !kernel.folds_pixels;
    if (suits && can_run) chosen = &kernel;  // the more specialized come later
  }
  return *chosen;
}

Geometry geometry_of(const Plan& plan, const KernelPlan& kernel, const Sizes& sizes, int folded_lines,
                     const Capacity& capacity, kernels::Arguments& args) {
  switch (kernel.schedule) {
    case Schedule::elementwise:
      return elementwise_geometry(plan, kernel, sizes, args);
    case Schedule::row:
    case Schedule::staged_rows:
      return kernel.interleaved ? small_samples_geometry(kernel, sizes, args)
                                : row_geometry(plan, kernel, sizes, capacity, args);
    case Schedule::wide_row:
      return wide_row_geometry(plan, kernel, sizes, capacity, args);
    case Schedule::columns:
      return columns_geometry(plan, kernel, sizes, folded_lines, capacity, args);
    case Schedule::short_groups:
      return short_groups_geometry(plan, kernel, sizes, capacity, args);
    case Schedule::strips:
      return strips_geometry(plan, kernel, sizes, args);
    case Schedule::heads:
      break;  // it has arguments of its own: see heads_geometry()
  }
  refuse_unnamed(kernel.schedule);
}

}  // namespace

std::size_t Geometry::scratch_bytes() const {
  return mailbox_bytes == 0 ? 0 : kScratchAlignment + signal_bytes + mailbox_bytes;
}

kernels::Divisor make_divisor(std::int64_t value) {
  __extension__ using Wide = unsigned __int128;
  const int shift = value <= 1 ? 0 : floor_log2(value - 1) + 1;
  const bool needs_division = value > 0 && value != std::int64_t{1} << shift;
  const auto below = needs_division
                         ? static_cast<std::uint64_t>((Wide{1} << (63 + shift)) / static_cast<std::uint64_t>(value))
                         : std::uint64_t{1} << 63;
  return {value, below + 1, static_cast<std::uint32_t>(below >> 32) + 1, static_cast<std::uint32_t>(shift)};
}

Geometry make_geometry(const Plan& plan, const Sizes& sizes, bool aligned, const Capacity& capacity,
                       kernels::Arguments& args) {
  const int folded_lines = plan.may_fold ? lines_to_fold(plan, sizes, capacity) : 1;
  const KernelPlan* kernel = &choose_kernel(plan, sizes, folded_lines, aligned, capacity);
  args.rows = sizes.outer;
  args.columns = sizes.channels;
  Geometry geometry = geometry_of(plan, *kernel, sizes, folded_lines, capacity, args);
  // The resident variant takes the aligned one's place, in the same grid.
  if (kernel->view == View::channels_last && kernel->variant == Variant::aligned && !kernel->folds_pixels &&
      args.team.link != kernels::Link::grid && args.team.held_trips >= args.team.trips) {
    if (const KernelPlan* resident = plan.find(kernel->schedule, Variant::resident)) kernel = resident;
  }
  geometry.kernel = static_cast<int>(kernel - plan.kernels.data());
  return geometry;
}

std::uint32_t first_wave(const Geometry& geometry, kernels::Link link, const Capacity& capacity) {
  if (link == kernels::Link::grid) return 0;
  return capacity.sms *
         std::min(kMostThreadsPerSm / geometry.threads, capacity.shared_per_sm / (geometry.shared_bytes + 1));
}

}  // namespace fusejit::detail
