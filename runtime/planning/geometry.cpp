#include "runtime/planning/geometry.hpp"

#include <algorithm>

#include "runtime/planning/columns_geometry.hpp"
#include "runtime/planning/short_groups_geometry.hpp"
#include "runtime/planning/wide_row_geometry.hpp"
#include "runtime/support/integers.hpp"

namespace fusejit::detail {
namespace {

using kernels::kWarp;

// With no more threads than this on each SM, latency counts for more than occupancy.
constexpr int kFewRowThreads = 512;
constexpr int kThreadsPerSm = 2048;

Geometry elementwise_geometry(const Plan& plan, const Variant& variant, const Sizes& sizes, kernels::Arguments& args) {
  const std::int64_t packs = std::max<std::int64_t>(divide_up(sizes.channels, plan.pack), 1);
  const auto chunks = [&](int lanes_log2) { return ((packs - 1) >> lanes_log2) + 1; };
  const auto wasteful = [&](int lanes_log2) {
    const std::int64_t covered = chunks(lanes_log2) << lanes_log2;
    // Fewer than four lanes would split sectors, which only a tiny row makes up for.
    return covered > (lanes_log2 > 2 ? packs + packs / 8 : 2 * packs);
  };
  int lanes_log2 = std::countr_zero(static_cast<unsigned>(variant.block));
  while ((1 << lanes_log2) > plan.min_lanes && wasteful(lanes_log2)) --lanes_log2;
  args.lanes_log2 = lanes_log2;
  args.row_parts = make_divisor(chunks(lanes_log2));
  return {.blocks = divide_up((sizes.outer * args.row_parts.value) << lanes_log2, variant.block),
          .threads = variant.block};
}

Geometry row_geometry(const Plan& plan, const Variant& variant, const Sizes& sizes) {
  const int slots = plan.row_threads > kWarp ? 2 * plan.row_threads / kWarp : 0;
  return {.blocks = divide_up(sizes.outer, plan.rows_in_block(variant)),
          .threads = variant.block,
          .shared_bytes = slots * 4 * plan.real_bytes + plan.staged_bytes};
}

// A block takes whole samples.
Geometry small_samples_geometry(const Plan& plan, const Variant& variant, const Sizes& sizes,
                                kernels::Arguments& args) {
  args.rows = sizes.outer * sizes.spatial;
  args.team.line_length = make_divisor(sizes.spatial);
  args.team.slice = plan.rows_in_block(variant) / sizes.spatial * sizes.spatial;
  return {.blocks = divide_up(args.rows, args.team.slice), .threads = variant.block, .shared_bytes = plan.staged_bytes};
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

Use choose_use(const Plan& plan, const Sizes& sizes, bool aligned, const Capacity& capacity) {
  const std::optional<Variant>& small_samples = plan.variant(Use::small_samples);
  if (small_samples && sizes.spatial <= plan.rows_in_block(*small_samples)) return Use::small_samples;
  if (!aligned) return Use::any_alignment;
  if (plan.variant(Use::short_groups) && has_short_groups(plan, sizes, capacity)) return Use::short_groups;
  const std::int64_t line = plan.view == View::channels_first ? sizes.spatial : sizes.channels;
  if ((line * lines_to_fold(plan, sizes, capacity) & (plan.pack - 1)) != 0) return Use::any_alignment;
  const bool few = sizes.outer * plan.row_threads <= std::int64_t{capacity.sms} * kFewRowThreads;
  if (few && plan.variant(Use::few_rows)) return Use::few_rows;
  return plan.variant(Use::aligned) ? Use::aligned : Use::any_alignment;
}

std::uint32_t first_wave(const Geometry& geometry, const Capacity& capacity) {
  if (geometry.signal_bytes != 0) return 0;
  return capacity.sms *
         std::min(kThreadsPerSm / geometry.threads, capacity.shared_per_sm / (geometry.shared_bytes + 1));
}

Geometry make_geometry(const Plan& plan, Use use, const Sizes& sizes, const Capacity& capacity,
                       kernels::Arguments& args) {
  const Variant& variant = plan.variant(use).value();
  args.rows = sizes.outer;
  args.columns = sizes.channels;
  if (plan.schedule == Schedule::elementwise) return elementwise_geometry(plan, variant, sizes, args);
  if (!plan.has_teams()) return row_geometry(plan, variant, sizes);
  if (use == Use::small_samples) return small_samples_geometry(plan, variant, sizes, args);
  if (use == Use::short_groups) return short_groups_geometry(plan, variant, sizes, capacity, args);
  if (plan.schedule == Schedule::wide_row) return wide_row_geometry(plan, variant, sizes, capacity, args);
  return columns_geometry(plan, variant, sizes, capacity, args);
}

}  // namespace fusejit::detail
