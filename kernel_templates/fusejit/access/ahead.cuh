// Blocks start in order, and so sweep through a packed tensor. Each asks L2 for a share of the streams some way ahead
// of the sweep. The memory then has work whatever the blocks are doing, and the loads wait only for L2.
#pragma once

#include <fusejit/arch/streaming.cuh>
#include <fusejit/config.cuh>

namespace fusejit::kernels {

template <class C, Role R>
FUSEJIT_DEVICE void prefetch_share(const Arguments& args) {
  constexpr u32 kBytes = sizeof(TypeOf<C, R>) * (Among<R, kAsXRoles> ? kHalves<C> : 1);
  const u64 first = u64{arch::block_index()} * args.ahead.share + args.ahead.lead;
  const char* const from = matrix_of<C, R>(args).begin + first * kBytes;
  arch::prefetch_in_bulk(from - reinterpret_cast<u64>(from) % 16, static_cast<int>(args.ahead.share * kBytes));
}

template <class C, Role... Rs>
FUSEJIT_DEVICE void prefetch_shares(const Arguments& args, RoleList<Rs...> /*streams*/) {
  (prefetch_share<C, Rs>(args), ...);
}

// It may come before enter_stream_order().
template <class C>
FUSEJIT_DEVICE void prefetch_ahead([[maybe_unused]] const Arguments& args) {
  if constexpr (C::kAhead && arch::kHasCopyEngine) {
    if (arch::block_index() < args.ahead.blocks && arch::thread_index() == 0) {
      prefetch_shares<C>(args, ListOf<C::kTensors & kStreamRoles & ~kShrunk<C>>{});
    }
  }
}

}  // namespace fusejit::kernels
