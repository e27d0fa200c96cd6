#include "runtime/planning/folding.hpp"

#include "runtime/planning/h100_fit.hpp"

namespace fusejit::detail {
namespace {

int axis_lines_to_fold(const Plan& plan, const Sizes& sizes, const Capacity& capacity) {
  if ((sizes.spatial & (plan.pack - 1)) == 0) return 1;
  const int lines = runs_in_whole_packs(sizes.spatial, plan.pack);
  const bool fits = sizes.spatial * lines / plan.pack <= plan.general().block &&
                    sizes.spatial * plan.norm.part_bytes <= h100::kMostMailboxBytes &&
                    sizes.channels * sizes.spatial <= kMaxWidth;
  // A folded sample is one tile, so a few of them would reach fewer SMs than their narrow tiles do.
  const bool spreads = sizes.outer * kPortableCluster >= capacity.sms ||
                       sizes.spatial * plan.held_pack_bytes <= std::int64_t{h100::kNarrowTileBytes} * plan.pack;
  return sizes.channels % lines == 0 && fits && spreads ? lines : 1;
}

// Joining a group's parts from every folded pixel takes long. Only the large slices of teams that meet in scratch
// memory make up for it.
int pixels_to_fold(const Plan& plan, const Sizes& sizes, const Capacity& capacity) {
  const KernelPlan& kernel = plan.kernels.back();
  const int pixels = runs_in_whole_packs(sizes.channels, kernel.pack);
  const std::int64_t sample_bytes = sizes.spatial * sizes.channels / kernel.pack * kernel.held_pack_bytes;
  const std::int64_t least_per_sm =
      sizes.channels % plan.pack != 0 ? h100::kFoldedBytesPerSmIfShifted : h100::kFoldedBytesPerSm;
  const bool gains =
      sample_bytes >= h100::kFoldedSampleBytes && sizes.outer * sample_bytes >= capacity.sms * least_per_sm;
  return sizes.spatial % pixels == 0 && capacity.has_scratch && gains ? pixels : 1;
}

}  // namespace

int lines_to_fold(const Plan& plan, const Sizes& sizes, const Capacity& capacity) {
  return (sizes.channels_last ? pixels_to_fold : axis_lines_to_fold)(plan, sizes, capacity);
}

}  // namespace fusejit::detail
