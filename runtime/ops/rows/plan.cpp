#include "runtime/ops/rows/schedules.hpp"

namespace fusejit::detail::rows {
namespace {

std::optional<kernels::Norm> norm_of(const OpSpec& spec) {
  using kernels::Norm;
  if (!has_norm(spec)) return std::nullopt;
  if (spec.kind == OpKind::l2_norm) return spec.eps_mode == EpsMode::clamp ? Norm::l2_clamp : Norm::l2;
  if (!is_centering(spec)) return Norm::rms;
  const bool has_fine_ends =
      std::max(size_of(spec.dtype), size_of(dtype_of(spec, Role::y))) >= size_of(spec.real_dtype());
  return has_fine_ends && !spec.round_stats ? Norm::fine_layer : Norm::layer;
}

void plan_rows(const OpSpec& spec, Plan& plan, const Sizes& sizes) {
  if (!plan.pipeline.reduces()) {
    set_pack(spec, plan, 0);
    plan_elementwise(spec, plan);
    return;
  }
  plan.width = sizes.channels / (spec.gated ? 2 : 1);
  set_pack(spec, plan, plan.width);
  const bool fits_block = !plan.choice.wide_row && (plan_staged_rows(spec, plan) || plan_row(spec, plan));
  if (fits_block) return;
  plan_team(spec, plan, Schedule::wide_row, View::trailing, plan.width);
  if (!plan.choice.wide_row) plan_spread_row(spec, plan);
}

void plan_groups(const OpSpec& spec, Plan& plan, const Sizes& sizes) {
  plan.group_width = sizes.channels / spec.groups;
  if (!sizes.channels_last) {
    set_pack(spec, plan, 0);
    plan_team(spec, plan, Schedule::wide_row, View::channels_first, 0);
    plan_short_groups(plan, sizes);
    return;
  }
  set_pack(spec, plan, sizes.channels, fit::kNarrowestTileAccessBytes);
  if (plan.group_width * plan.x_bytes < fit::kWideGroupBytes && tile_fits(plan) && !plan.choice.wide_row) {
    plan_team(spec, plan, Schedule::columns, View::channels_last, sizes.channels);
    plan_folded_pixels(spec, plan, sizes);
  } else {
    set_pack(spec, plan, plan.group_width);
    plan_team(spec, plan, Schedule::wide_row, View::channels_last, plan.group_width);
  }
}

void plan_columns(const OpSpec& spec, Plan& plan, const Sizes& sizes) {
  set_pack(spec, plan, has_fixed_lines(spec) ? sizes.spatial : 0);
  plan_team(spec, plan, Schedule::columns, View::channels_first, 0);
  plan.may_fold = plan.pack > 1 && (!has_fixed_lines(spec) || sizes.spatial % plan.pack != 0);
  plan_small_samples(spec, plan, sizes);
  plan_strips(spec, plan, sizes);
}

// A copy to shared memory moves at least one aligned word. The variant for any alignment may also have no slots.
bool has_ring(const Plan& plan, const KernelPlan& kernel) {
  const bool has_slots = kernel.has_teams() || kernel.schedule == Schedule::short_groups;
  return plan.holds_x && has_slots && kernel.variant != Variant::any_alignment &&
         kernel.pack * plan.x_bytes >= kRegisterBytes;
}

#define FUSEJIT_ROW(name) name##_grid,
constexpr std::array kGrids{FUSEJIT_ROWS_SCHEDULES(FUSEJIT_ROW)};
#undef FUSEJIT_ROW

}  // namespace

int block_to_move(int threads, std::int64_t bytes_per_warp) {
  while (threads < fit::kWidestRowBlock && threads / kWarp * bytes_per_warp < fit::kLeastBlockBytes) threads *= 2;
  return threads;
}

void add_variants(const OpSpec& spec, Plan& plan, KernelPlan base, bool whole_packs) {
  plan.schedule = base.schedule;
  plan.view = base.view;
  KernelPlan& general = plan.kernels.emplace_back(base);
  general.aligned = plan.pack == 1;  // a pack of one element is always that
  general.whole = (base.schedule == Schedule::row || spec.rope) && whole_packs && !general.aligned;
  general.eager = base.eager && general.aligned;
  // Beside channels-last parts, a batch of two shifted streams would spill, and every variant get half the blocks.
  general.pack_by_pack = base.view == View::channels_last && !general.aligned &&
                         spec.tensors.among(kStreams - small_operands(spec)).count() > 1;
  base.variant = Variant::aligned;
  base.aligned = true;
  if (whole_packs && (plan.pack > 1 || base.has_teams())) plan.kernels.push_back(base);
}

Plan make_plan(const OpSpec& spec, Target target, const Choice& choice) {
  Plan plan{.target = target, .choice = choice, .pipeline = pipeline_of(spec, norm_of(spec)), .norm = {}};
  plan.norm = plan.pipeline.norm();
  plan.largest_part_bytes =
      spec.real_dtype() == DType::f64 ? sizeof(kernels::LargestPart<double>) : sizeof(kernels::LargestPart<float>);
  plan.x_bytes = bytes_of(spec, {Role::x});
  plan.holds_x = plan.pipeline.stages[0].empty() && !spec.gated && !combines(spec);
  plan.prefetched_bytes = bytes_to_prefetch(spec);
  const Sizes sizes = sizes_of(spec, spec.shape);
  const UnitKind units = unit_kind(spec);
  if (units == UnitKind::row) plan_rows(spec, plan, sizes);
  if (units == UnitKind::group) plan_groups(spec, plan, sizes);
  if (units == UnitKind::column) plan_columns(spec, plan, sizes);
  for (KernelPlan& kernel : plan.kernels) {
    plan.schedules.add(kernel.schedule);
    // Without a cap to fill, the compiler saves registers by loading the combined rows one after another.
    if (combines(spec) && kernel.min_blocks == 0) {
      kernel.min_blocks = std::max(fit::kCombiningThreadsPerSm / kernel.block, 1);
    }
    if (!kernel.folds_pixels) {
      kernel.pack = plan.pack;
      kernel.held_pack_bytes = plan.held_pack_bytes;
    }
    kernel.has_ring = has_ring(plan, kernel);
    kernel.prefetches_ahead = prefetches_ahead(plan, kernel);
  }
  return plan;
}

Geometry make_geometry(const Plan& plan, const Sizes& sizes, bool aligned, const Capacity& capacity,
                       kernels::Arguments& args) {
  args.rows = sizes.outer;
  args.columns = sizes.channels;
  for (const Schedule schedule : plan.schedules) {
    if (const auto geometry = kGrids[index_of(schedule)](plan, sizes, aligned, capacity, args)) return *geometry;
  }
  throw Error("no schedule accepts the launch");
}

}  // namespace fusejit::detail::rows
