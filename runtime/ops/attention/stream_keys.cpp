#include "runtime/ops/attention/stream_keys.hpp"

#include "runtime/planning/render.hpp"

namespace fusejit::detail::attention {
namespace {

using kernels::kRowTile;
using kernels::kWarp;
using kernels::Link;

// From timings on an H200.
constexpr int kWarps = 8;
constexpr int kMostWarps = 16;
constexpr int kLeastTilesInBlock = 4;
constexpr int kBriefBytes = 512 << 10;      // for an SM
constexpr int kLongSliceBytes = 256 << 10;  // for a block, from which more blocks repay a second launch

constexpr int kPaddingValues = 32;  // that one load of matrices takes

int padded_width(const KeysPlan& plan) { return static_cast<int>(round_up(plan.width, kPaddingValues)); }

KeysKernel kernel_for(const OpSpec& spec, const KeysPlan& plan, bool aligned, int rows) {
  const bool widens = dtype_of(spec, Role::k) != spec.dtype;
  const int buffers = plan.tile_keys * (plan.line_bytes + (widens ? 2 * padded_width(plan) : plan.line_bytes));
  const int result = rows * (padded_width(plan) + 6) * kRegisterBytes;  // see WarpResult
  return {aligned, rows, static_cast<int>(round_up(std::max(buffers, result), kCacheLineBytes))};
}

KernelSource source_of(const OpSpec& spec, const KeysPlan& plan, const KeysKernel& kernel) {
  const std::string variant =
      kernel.rows > kRowTile ? "many rows" : describe(kernel.aligned ? Variant::aligned : Variant::any_alignment);
  KernelSource source{"attention", "stream_keys", variant, "AttentionArguments", plan.warps * kWarp};
  source.min_blocks = kernel.aligned && kernel.rows * plan.width <= 1024 && plan.warps <= kWarps ? 2 : 1;
  source.largest_cluster = kPortableCluster;
  source.type("Cached", name_of(dtype_of(spec, Role::k)));
  source.type("Mask", spec.mask_dtype.value_or(DType::bool_) == DType::bool_ ? "bool_" : name_of(*spec.mask_dtype));
  source.type("Sink", name_of(dtype_of(spec, Role::sinks)));
  source.constant("kWidth", plan.width);
  source.constant("kPadded", padded_width(plan));
  source.constant("kWarpBytes", kernel.warp_bytes);
  source.constant("kKeys", plan.tile_keys);
  source.constant("kRows", kernel.rows);
  source.constant("kPaged", spec.has(Role::block_table));
  source.constant("kHasLengths", spec.has(Role::lengths));
  source.constant("kHasWindow", spec.window.has_value());
  source.constant("kHasMask", spec.has(Role::mask));
  source.constant("kHasSinks", spec.has(Role::sinks));
  source.constant("kHasKeyScale", spec.has(Role::k_scale));
  source.constant("kHasValueScale", spec.has(Role::v_scale));
  source.constant("kHasLse", spec.has(Role::lse));
  source.flag("kAligned", kernel.aligned);
  return source;
}

int part_bytes(const KeysPlan& plan, std::int64_t rows, int more_parts = 0) {
  return static_cast<int>((rows * divide_up(plan.width, kernels::kPartValues) + more_parts) *
                          sizeof(kernels::AttentionPart));
}

struct Team {
  Link link;
  int members;
};

// The lengths are on the device, so a team is sized for sequences that are full.
Team team_for(const KeysPlan& plan, std::int64_t units, int unit_rows, std::int64_t keys, const Capacity& capacity) {
  const std::int64_t wanted = std::max<std::int64_t>(
      std::min(capacity.sms / units, divide_up(keys, std::int64_t{kLeastTilesInBlock} * plan.tile_keys)), 1);
  int in_cluster = static_cast<int>(std::min<std::int64_t>(wanted, kLargestCluster));
  while (in_cluster > 1 && capacity.clusters[in_cluster] < units) --in_cluster;

  const std::int64_t room = capacity.has_scratch ? kMaxScratchBytes - kScratchAlignment : 0;
  const std::int64_t in_launches = std::min(wanted, room / (units * part_bytes(plan, unit_rows)));
  if (in_launches * 2 > in_cluster * 3 && keys * plan.key_bytes > std::int64_t{in_cluster} * kLongSliceBytes) {
    return {Link::launches, static_cast<int>(in_launches)};
  }
  return {in_cluster > 1 ? Link::cluster : Link::none, in_cluster};
}

}  // namespace

int warps_of(const OpSpec& spec, const Choice& choice) { return pinned_warps(spec, choice, kWarps, kMostWarps); }

OpPlan plan_keys(const OpSpec& spec, Target target, const Choice& choice) {
  KeysPlan keys{.warps = warps_of(spec, choice), .width = static_cast<int>(spec.width())};
  keys.line_bytes = padded_width(keys) * static_cast<int>(size_of(spec.dtype));
  keys.key_bytes = 2 * keys.width * static_cast<int>(size_of(dtype_of(spec, Role::k)));
  keys.tile_keys = padded_width(keys) * size_of(dtype_of(spec, Role::k)) <= kCacheLineBytes ? 32 : 16;
  keys.kernels = {kernel_for(spec, keys, false, kRowTile)};
  if (keys.key_bytes % (2 * kAccessBytes) == 0) {
    keys.kernels.push_back(kernel_for(spec, keys, true, kRowTile));
    // Without tensor cores, arithmetic bounds so many rows.
    if (spec.dtype != DType::f32) keys.kernels.push_back(kernel_for(spec, keys, true, 2 * kRowTile));
  }

  OpPlan plan{fmt::format("stream_keys schedule, up to {} warps, {} keys a tile", keys.warps, keys.tile_keys),
              sizeof(kernels::AttentionArguments)};
  for (const KeysKernel& kernel : keys.kernels) plan.kernels.push_back(source_of(spec, keys, kernel));
  plan.bind = [=](const Capacity& capacity) { return bind_keys(spec, target, choice, keys, capacity); };
  return plan;
}

Geometry keys_grid(const KeysPlan& plan, const Extents& extents, bool aligned, const Capacity& capacity,
                   kernels::AttentionArguments& args) {
  // The last that suits is the quickest.
  const auto kernel = std::ranges::find_if(plan.kernels.rbegin(), plan.kernels.rend(), [&](const KeysKernel& each) {
    return (aligned || !each.aligned) && (each.rows == kRowTile || extents.rows > kRowTile);
  });
  const std::int64_t row_groups = divide_up(extents.rows, kernel->rows);
  const std::int64_t units = extents.key_heads * row_groups;
  args.row_groups = make_divisor(row_groups);
  args.unit_rows = static_cast<int>(std::min<std::int64_t>(extents.rows, kernel->rows));
  const auto [link, members] = team_for(plan, units, args.unit_rows, extents.keys, capacity);
  args.link = link;
  args.members = make_divisor(members);
  args.phase = link == Link::launches ? kernels::Phase::reduce : kernels::Phase::both;

  args.is_brief = extents.keys * plan.key_bytes <= std::int64_t{kBriefBytes} * capacity.sms / units;

  args.mailbox_offset = kernels::kQueriesOffset + kernel->rows * plan.line_bytes;
  const int mailbox_bytes = link == Link::cluster ? part_bytes(plan, args.unit_rows, members) : 0;
  args.buffers_offset = static_cast<int>(round_up(args.mailbox_offset + mailbox_bytes, kCacheLineBytes));
  const auto warps_within = [&](int bytes) { return (bytes - args.buffers_offset) / kernel->warp_bytes; };
  const int beside_another = warps_within(capacity.shared_for_half_an_sm());
  const int room = beside_another > plan.warps / 2 ? beside_another : warps_within(capacity.shared_per_block);
  const auto warps = static_cast<int>(std::clamp<std::int64_t>(
      divide_up(extents.keys, std::int64_t{members} * plan.tile_keys), 1, std::min(plan.warps, room)));

  Geometry geometry{.kernel = static_cast<int>(plan.kernels.rend() - kernel) - 1,
                    .threads = warps * kWarp,
                    .blocks = units * members,
                    .shared_bytes = args.buffers_offset + warps * kernel->warp_bytes,
                    .cluster = link == Link::cluster ? members : 1};
  if (link != Link::launches) return geometry;
  geometry.scratch_bytes = geometry.blocks * part_bytes(plan, args.unit_rows) + kScratchAlignment;
  geometry.launches = 2;
  geometry.may_forgo_scratch = true;
  return geometry;
}

}  // namespace fusejit::detail::attention
