// The constants of each kernel's Config, which config.cuh explains.
#include "runtime/ops/rows/schedules.hpp"
#include "runtime/planning/render.hpp"

namespace fusejit::detail::rows {
namespace {

KernelSource source_of(const OpSpec& spec, const Plan& plan, const KernelPlan& kernel) {
  KernelSource source{.family = "rows",
                      .schedule = name_of(kernel.schedule),
                      .variant = describe(kernel.variant) + (kernel.folds_pixels ? ", folded" : ""),
                      .arguments = "Passed<Config>",
                      .block = kernel.block,
                      .min_blocks = kernel.min_blocks,
                      .largest_cluster = kernel.has_teams() ? kLargestCluster : (kernel.spread ? kPortableCluster : 0),
                      .fills_sms = kernel.has_teams() && !kernel.folds_pixels};  // folded pixels take an SM a block
  add_steps(source, spec, plan.pipeline);
  if (spec.rope) add_rotation(source, rotation_of(spec), plan.pack);
  if (per_channel(spec).any()) source.constant("kPerChannel", role_set(per_channel(spec)));
  if (const RoleSet per_row = operands_that_are(spec, OperandKind::per_row); per_row.any()) {
    source.constant("kPerRow", role_set(per_row));
  }
  if (combines(spec)) {
    source.constant("kChoices", spec.experts_per_token);
    source.constant("kExperts", spec.num_experts);
    source.constant("kRowBytes", spec.width() * size_of(spec.dtype));
  }
  source.flag("kReordered", plan.reordered);
  if (kernel.view != View::trailing) {
    source.constant("kView", fmt::format("View::{}", name_of(kernel.view)));
    source.constant("kGroupWidth", plan.group_width);
    source.flag("kStridedAxis", kernel.has_strided_axis());
    source.flag("kMayFold", kernel.has_strided_axis() ? plan.may_fold : kernel.folds_pixels);
  }
  using enum Schedule;
  if (kernel.schedule == columns) source.constant("kRuns", kernels::runs_in_pack(kernel.pack, plan.group_width));
  if (kernel.schedule == short_groups || kernel.schedule == strips) source.constant("kRuns", plan.pack);
  if (kernel.rows.threads != 0) {
    source.constant("kWidth", kernel.rows.width);
    source.constant("kThreads", kernel.rows.threads);
  }
  if (kernel.schedule == Schedule::staged_rows) {
    source.constant("kStaged", true);
    source.flag("kInterleaved", kernel.interleaved);
    source.constant("kRounds", kernel.rows.rounds);
  }
  source.constant("kPack", kernel.pack);
  source.constant("kPacks", kernel.packs);
  source.flag("kAligned", kernel.aligned);
  source.flag("kRagged", !is_whole(plan.width, plan) && plan.width > kWarp * plan.pack && kernel.schedule == row);
  source.flag("kWhole", kernel.whole);
  source.flag("kResident", kernel.variant == Variant::resident || kernel.schedule == short_groups);
  source.flag("kFewRows", kernel.variant == Variant::few_rows);
  source.flag("kSharesLanes", kernel.has_teams() && plan.min_lanes > 1);
  source.flag("kHasRing", kernel.has_ring);
  source.flag("kAhead", kernel.prefetches_ahead);
  source.flag("kSpread", kernel.spread);
  source.flag("kEager", kernel.eager);
  source.flag("kPackByPack", kernel.pack_by_pack);
  return source;
}

}  // namespace

OpPlan sources_of(const OpSpec& spec, const Plan& plan) {
  const int threads = plan.general().rows.threads;
  OpPlan sources{fmt::format("{} schedule, {} view, {} values a pack{}", name_of(plan.schedule), name_of(plan.view),
                             plan.pack, threads != 0 ? fmt::format(", {} threads a row", threads) : ""),
                 argument_bytes(spec, plan), shared_bytes_to_reduce(plan)};
  for (const KernelPlan& kernel : plan.kernels) sources.kernels.push_back(source_of(spec, plan, kernel));
  sources.bind = [=](const Capacity& capacity) { return bind_steps(spec, plan, capacity); };
  return sources;
}

}  // namespace fusejit::detail::rows
