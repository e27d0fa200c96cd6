// The schedule of attention: each warp streams its own tiles of keys and values through shared memory. units.cuh
// explains the terms. Beside the sizes that are named there, the config has:
//   kWidth, kPadded   see buffers.cuh
//   kWarpBytes        of a warp's buffers
//   Cached, Mask, Sink, and a flag for each optional tensor and key
#pragma once

#include <fusejit/ops/attention/join.cuh>

namespace fusejit::kernels {
namespace attention {

// Brings the warp's first tile into L2 while the kernel before still runs.
template <class C>
FUSEJIT_DEVICE void prefetch_first_tile(const AttentionArguments& args, const Unit<C>& unit) {
  constexpr int kBytes = C::kWidth * sizeof(typename C::Cached);
  KeyWalk<C, Reading::early> walk(args, unit);
  const KeyTile tile = walk.next();
#pragma unroll
  for (int first = 0; first < 2 * C::kKeys; first += kWarp) {
    const StridedTensor& cache = args.caches[(first + lane_index()) / C::kKeys];
    const i64 offset = walk.offset_in(cache, tile);
#pragma unroll
    for (int at = 0; at < kBytes; at += kCacheLineBytes) {
      if (offset >= 0) arch::prefetch_to_l2(cache.begin + offset + at);
    }
  }
}

}  // namespace attention

template <class C>
FUSEJIT_DEVICE void stream_keys(const AttentionArguments& args) {
  using namespace attention;
  arch::prefetch_parameters(args);
  const Unit<C> unit(args);
  const Join<C> join(args, unit);
  if (args.phase == Phase::apply) {
    enter_stream_order(args);
    return join.from_scratch();
  }
  if (C::kAligned && starts_early(args)) arch::before_wait([&] { prefetch_first_tile(args, unit); });
  if (args.link == Link::cluster) arch::cluster_open<1>(reinterpret_cast<u64*>(arch::shared_memory()));
  // A brief launch releases the next kernel during its last tiles, so that the first reads of that kernel fill the gap.
  // In a long launch some SMs would be idle by then, and would each get two of the next kernel's blocks.
  arch::wait_for_predecessor();
  if (args.release_successor && !args.is_brief) arch::release_successor();
  copy_queries(args, unit);
  WarpSoftmax<C>(args, unit).run();
  arch::block_barrier();
  join.from_warps();
}

}  // namespace fusejit::kernels
