// How linear cuts its weights into stages. The numbers are from timings on an H200.
#include <numeric>

#include "runtime/ops/linear/narrow_weights.hpp"
#include "runtime/ops/linear/stream_weights.hpp"

namespace fusejit::detail::linear {
namespace {

using kernels::kNarrowTileColumns;
using kernels::kTileColumns;

constexpr int kUnalignedWarps = 12;  // whose copies pass through registers, so that they often wait
constexpr int kMostWarps = 16;
constexpr int kMostPieces = 16;  // of a slice, whose x a warp has in registers
constexpr int kSliceBytes = 2 << 10;
constexpr int kLargestStageBytes = 32 << 10;
constexpr int kEnoughPanels = 128;  // to give most SMs one
constexpr int kLongWidth = 8 << 10;

bool has_room(Target target) { return target.sm > 75; }                           // 99 KB of shared memory, and not 64
bool has_much_room(Target target) { return target.sm >= 90 && target.sm < 120; }  // 227 KB

// Where no pin says otherwise. With codes, one large block works out a norm and reads x once for its SM. Over a long
// row of fp4 and without a norm, two gain more from being out of step.
int usual_warps(const OpSpec& spec, Target target) {
  if (!is_narrow(spec)) return has_room(target) && !is_whole_pieces(spec) ? kUnalignedWarps : kWarps;
  if (!has_room(target)) return kWarps / 2;
  const bool suits_two = weight_dtype_of(spec) == DType::fp4_e2m1 && spec.width() > kLongWidth && !normalizes(spec);
  return has_much_room(target) && !spec.transposed && !suits_two ? kMostWarps : kWarps;
}

// Sets the warps and the chunks that cover K with slices of the plan's pieces.
void cover_width(const OpSpec& spec, int most_warps, StreamPlan& plan) {
  const std::int64_t slices = divide_up(spec.width() * plan.x_bits / 8, std::int64_t{plan.pieces} * kAccessBytes);
  plan.chunks = static_cast<int>(divide_up(slices, most_warps));
  plan.warps = static_cast<int>(divide_up(slices, plan.chunks));
}

void shape_wide_stages(const OpSpec& spec, Target target, int most_warps, StreamPlan& plan) {
  const int size = plan.x_bits / 8;
  const std::int64_t outputs = outputs_of(spec) * (plan.sums_experts ? 1 : std::max(plan.choices, 1));
  const auto has_enough_of = [&](int columns) { return outputs >= std::int64_t{columns} * kEnoughPanels; };
  int slice_bytes = kSliceBytes;
  plan.columns = kTileColumns;
  // A row of a [K, N] weight is read a panel wide, and an SM gets no more rows a second for their being short. Wide
  // panels have many sums to update, so their slices are deep too.
  if (spec.transposed) {
    const bool is_deep = has_room(target) && is_whole_pieces(spec);
    plan.columns = (has_enough_of(2 * kTileColumns) ? 2 : 1) * kSectorBytes / size;
    if (is_deep && has_enough_of(8 * kTileColumns)) plan.columns = kCacheLineBytes / size;
    if (is_deep) slice_bytes *= plan.columns * size == kCacheLineBytes ? 4 : 2;
    plan.prefers_one_block = is_deep && size == 2;
  }
  plan.pieces = std::min(slice_bytes / kAccessBytes / plan.columns, kMostPieces);
  cover_width(spec, std::min(most_warps, kLargestStageBytes / slice_bytes), plan);
  // A short K leaves few warps, which then need more work in a stage.
  if (!spec.transposed && plan.warps <= kWarps / 2 && has_enough_of(2 * kTileColumns)) plan.columns *= 2;
}

void shape_narrow_stages(const OpSpec& spec, Target target, int most_warps, StreamPlan& plan) {
  plan.columns = spec.transposed ? kSectorBytes : kNarrowTileColumns;
  plan.pieces =
      spec.transposed ? kMostPieces / 2 : kMostPieces * (plan.weight_bits == 4 && has_much_room(target) ? 2 : 1);
  cover_width(spec, most_warps, plan);
  // Warps that skip the last chunk load an SM's four schedulers more evenly than an odd number would.
  if (plan.chunks > 1) plan.warps = most_warps;
}

// As weight_scales.cuh has them.
void place_scales(const OpSpec& spec, StreamPlan& plan) {
  const ScaleGrid grid = scale_grid_of(spec);
  const std::int64_t in_lane = std::max<std::int64_t>(plan.chunk_values() / plan.warps / grid.values / 4, 1);
  const std::int64_t of_column =
      spec.has(Role::weight_scale) ? divide_up(in_lane * format_of(grid.dtype).bits / 8, 4) : 0;
  const std::int64_t words =
      of_column * 2 * plan.columns / kNarrowTileColumns + (spec.has(Role::weight_static_scale) ? 1 : 0);
  plan.scale_bytes = static_cast<int>(words) * plan.warps * kernels::kWarp * kRegisterBytes;
  if (size_of(grid.dtype) != 1) return;
  plan.scale_access = static_cast<int>(std::gcd(in_lane, grid.in_row));
  plan.needs_adjacent_scales = plan.scale_access > 1 && grid.in_element == 1 && !spec.swizzled_scales;
}

}  // namespace

bool is_whole_pieces(const OpSpec& spec) {
  const auto is_whole = [](std::int64_t values, DType dtype) {
    return values * format_of(dtype).bits % (8 * kAccessBytes) == 0;
  };
  return is_whole(spec.width(), spec.dtype) && std::ranges::all_of(weights_of(spec), [&](const WeightRow& row) {
           const std::int64_t side = spec.*row.columns / (gating_of(spec) == Gating::halves ? 2 : 1);
           return is_whole(spec.transposed ? side : spec.width(), weight_dtype_of(spec));
         });
}

int warps_of(const OpSpec& spec, const Choice& choice) { return pinned_warps(spec, choice, kWarps, kMostWarps); }

StreamPlan sizes_of(const OpSpec& spec, Target target, const Choice& choice) {
  StreamPlan plan{.x_bits = format_of(spec.dtype).bits, .weight_bits = format_of(weight_dtype_of(spec)).bits};
  plan.sides = gating_of(spec) == Gating::two_weights || gating_of(spec) == Gating::halves ? 2 : 1;
  plan.choices = static_cast<int>(spec.experts_per_token);
  plan.sums_experts = sums_experts(spec);
  // The list of so many visits takes the shared memory that the other warps' share of x would need.
  const bool has_long_list = plan.choices > kernels::kMostChoices / 2;
  const int most_warps =
      choice.block_size != 0 ? warps_of(spec, choice) : usual_warps(spec, target) / (has_long_list ? 2 : 1);
  if (is_narrow(spec)) {
    shape_narrow_stages(spec, target, most_warps, plan);
    place_scales(spec, plan);
  } else {
    shape_wide_stages(spec, target, most_warps, plan);
  }
  plan.statistics_bytes = normalizes(spec) ? 2 * kernels::kLinearRows * plan.warps * kRegisterBytes : 0;
  return plan;
}

}  // namespace fusejit::detail::linear
