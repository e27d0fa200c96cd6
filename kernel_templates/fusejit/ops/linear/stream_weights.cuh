// The schedule of linear: one or two blocks for each SM, whose weights stream through a ring in shared memory.
// panels.cuh explains the terms. Beside the sizes that are named there, the config has:
//   kWidth, kChunks           K, and the chunks that cover it
//   kStageBytes, kLineBytes   of a stage, and of one of its columns with any padding
//   kScaleWarps               those of the warps beside kWarps that copy scales, and do not drive the copy engine
//   Code                      the weights' element type. With codes, weight_scales.cuh lists more
//   kWeights, kGating, kTransposed, and a flag for each step before and after the product
#pragma once

#include <fusejit/ops/linear/input_norm.cuh>
#include <fusejit/ops/linear/narrow_product.cuh>
#include <fusejit/ops/linear/output.cuh>
#include <fusejit/ops/linear/rings.cuh>

namespace fusejit::kernels {
namespace linear {

// By the warps that multiply. A barrier follows.
template <class C>
FUSEJIT_DEVICE void find_rows(const LinearArguments& args, const RowGroup& group) {
  for (int i = arch::thread_index(); i < kLinearTensors * kLinearRows; i += C::kWarps * kWarp) {
    const i64 row = group.first_row + lesser(i % kLinearRows, group.rows - 1);
    header().row_starts[i / kLinearRows][i % kLinearRows] = row_in(args, args.by_row[i / kLinearRows], row);
  }
}

template <class C>
FUSEJIT_DEVICE void multiply(const LinearArguments& args, const Work<C>& work) {
  using WideProduct = Choose<arch::TensorCoreType<Element<C>>, TensorCoreProduct<C>, PlainProduct<C>>;
  using Product = Choose<Narrow<C>, NarrowProduct<C>, WideProduct>;
  constexpr int kThreads = C::kWarps * kWarp;
  Choose<C::kCopyEngine, EngineRing<C>, WarpRing<C>> ring(args, work);
  const HeldRows<C> held(args, work);
  InputNorm<C> norm(args, work, held);
  Product product(args, work, held);

  if constexpr (!HasExperts<C>) {
    find_rows<C>(args, work);
    InputNorm<C>::prefetch_parameters(args);
    ring.before_wait();
    arch::barrier_of_first<kThreads>();
    enter_stream_order(args);
  }
  // A block may have no panels if few experts were chosen. The one that stores residual_out goes through x all the
  // same.
  const bool stores_h = Has<C, Role::residual_out> && work.sharer == 0;
  const int end = ListsExperts<C> && stores_h ? greater(work.panels, 1) : work.panels;
  if (!ListsExperts<C> || end != 0) held.copy(0, 0, held.span());
  ring.after_wait();
  if constexpr (ListsExperts<C>) clear_idle_slots(args, work);

  for (int group = 0, place = 0; group < end; group += args.group_panels) {
    const int in_group = work.end_of_group(args, group) - group;
    const int panels = Narrow<C> ? uniform(in_group) : kept(in_group);
    const bool is_last = group + panels == work.panels;
    Output<C> output(args, work, group, arch::thread_index());
    if (group == 0) {
      ring.wait_for_x();
      arch::warp_barrier();
      if constexpr (C::kNormalizes) norm.begin(stores_h);
    } else {
      arch::barrier_of_first<kThreads>();  // the sums of the group before have been read
    }
    if constexpr (SumsExperts<C>) clear_sums<C>(args, panels);
#pragma unroll 1
    for (int chunk = 0; chunk < work.chunks(); ++chunk, place = place + 1 < held.span() ? place + 1 : 0) {
      const auto [in_row, visit] = chunk_at<C>(chunk);
      if (group != 0 || chunk >= args.span) held.wait_for_refill(panels, Product::kKeepsRows);
      if constexpr (C::kNormalizes) {
        if (group == 0 || !held.holds_all()) norm.take(chunk, place, group == 0 && stores_h);
      }
      product.take(place, visit);
      if constexpr (Product::kKeepsRows) held.refill(chunk, place, is_last);
#pragma unroll 1
      for (int panel = 0; panel < panels; ++panel) {
        product.add(ring.acquire(), in_row, panel * (C::kColumns / kTileColumns));
        ring.release();
      }
      if constexpr (!Product::kKeepsRows) held.refill(chunk, place, is_last);
    }
    arch::barrier_of_first<kThreads>();
    for (int number = arch::thread_index();; output = Output<C>(args, work, group, number)) {
      output.store(args);
      number += kThreads;
      if (number - lane_index() >= Output<C>::count(args, panels)) break;
    }
  }
}

}  // namespace linear

template <class C>
FUSEJIT_DEVICE void stream_weights(const LinearArguments& args) {
  // A launch takes longer to start than a brief kernel runs, so the next one starts as soon as there is room for it.
  if (args.releases_first) arch::release_successor();
  const linear::RowGroup group(args);
  if constexpr (C::kCopyEngine) linear::EngineRing<C>::open(args);
  if constexpr (linear::HasExperts<C>) {
    // No weight's address is known before the wait for the kernel ahead.
    if (warp_index() < C::kWarps) linear::find_rows<C>(args, group);
    linear::InputNorm<C>::prefetch_parameters(args);
    arch::prefetch_parameters(args);
    enter_stream_order(args);
    linear::Visits<C>::in(args).list(args, group);
  }
  const linear::Work<C> work(args, group);
  if constexpr (C::kCopyEngine) {
    if constexpr (!linear::HasExperts<C>) arch::block_barrier();
    if (linear::uniform_if_narrow<C>(warp_index()) >= C::kWarps) return linear::EngineRing<C>::produce(args, work);
  }
  linear::multiply<C>(args, work);
}

}  // namespace fusejit::kernels
