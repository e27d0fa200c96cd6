// The schedule of linear: one or two blocks for each SM, whose weights stream through a ring in shared memory.
// panels.cuh explains the terms. Beside the sizes that are named there, the config has:
//   kWidth, kChunks           K, and the chunks that cover it
//   kStageBytes               see offset_in_slice()
//   kWeights, kGating, kTransposed, and a flag for each step before and after the product
#pragma once

#include <fusejit/ops/linear/input_norm.cuh>
#include <fusejit/ops/linear/output.cuh>
#include <fusejit/ops/linear/rings.cuh>

namespace fusejit::kernels {
namespace linear {

// By the warps that multiply, whose barrier follows.
template <class C>
FUSEJIT_DEVICE void find_rows(const LinearArguments& args, const Work<C>& work) {
  for (int i = arch::thread_index(); i < kLinearTensors * kLinearRows; i += C::kWarps * kWarp) {
    const Matrix& matrix = args.by_row[i / kLinearRows];
    i64 index = work.first_row + lesser(i % kLinearRows, work.rows - 1);
    i64 offset = index * matrix.byte_strides[0];
#pragma unroll 1
    for (int axis = 0; axis < int{args.leading_divisions}; ++axis) {
      index = divide(index, args.leading_sizes[axis]);
      offset += index * matrix.byte_strides[axis + 1];
    }
    header().row_starts[i / kLinearRows][i % kLinearRows] = matrix.begin + offset;
  }
}

template <class C>
FUSEJIT_DEVICE void multiply(const LinearArguments& args, const Work<C>& work) {
  using Product = Choose<arch::TensorCoreType<Element<C>>, TensorCoreProduct<C>, PlainProduct<C>>;
  constexpr int kThreads = C::kWarps * kWarp;
  Choose<C::kCopyEngine, EngineRing<C>, WarpRing<C>> ring(args, work);
  const HeldRows<C> held(args, work);
  InputNorm<C> norm(args, work, held);
  Product product(args, work, held);

  find_rows(args, work);
  norm.prefetch_parameters();
  ring.before_wait();
  arch::barrier_of_first<kThreads>();
  arch::wait_for_predecessor();
  if (args.release_successor) arch::release_successor();
  held.copy(0, 0, args.span);
  ring.after_wait();

  for (int group = 0, place = 0; group < work.panels; group += args.group_panels) {
    const int panels = kept(work.end_of_group(args, group) - group);
    const bool is_last = group + panels == work.panels;
    Output<C> output(args, work, group, arch::thread_index());
    if (group == 0) {
      ring.wait_for_x();
      arch::warp_barrier();
      if constexpr (C::kNormalizes) norm.measure();
    } else {
      arch::barrier_of_first<kThreads>();  // the sums of the group before have been read
    }
#pragma unroll 1
    for (int chunk = 0; chunk < C::kChunks; ++chunk, place = place + 1 < args.span ? place + 1 : 0) {
      if (group != 0 || chunk >= args.span) held.wait_for_refill(panels, Product::kKeepsRows);
      if constexpr (C::kNormalizes) {
        if (group == 0 || !held.holds_all()) norm.apply(chunk, place, group == 0 && work.sharer == 0);
      }
      product.take(place);
      if constexpr (Product::kKeepsRows) held.refill(chunk, place, is_last);
#pragma unroll 1
      for (int panel = 0; panel < panels; ++panel) {
        product.add(ring.acquire(), chunk, panel * (C::kColumns / kTileColumns));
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
  const linear::Work<C> work(args);
  if constexpr (C::kCopyEngine) {
    linear::EngineRing<C>::open(args);
    arch::block_barrier();
    if (warp_index() >= C::kWarps) return linear::EngineRing<C>::produce(args, work);
  }
  linear::multiply<C>(args, work);
}

}  // namespace fusejit::kernels
