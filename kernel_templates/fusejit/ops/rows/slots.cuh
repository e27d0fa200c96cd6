// What the two ways to hold a block's slice have in common: see passes.cuh.
#pragma once

#include <fusejit/pipeline.cuh>
#include <fusejit/reduce.cuh>

namespace fusejit::kernels {

template <class C>
FUSEJIT_DEVICE Held<C>* held_packs(const Arguments& args) {
  return reinterpret_cast<Held<C>*>(arch::shared_memory() + args.team.held_offset);
}

// A thread reads back only the slots that it filled itself.
template <class C>
FUSEJIT_DEVICE Held<C>& held_slot(const Arguments& args, int slot) {
  return held_packs<C>(args)[slot * arch::block_threads() + arch::thread_index()];
}

// Comes before the batch that starts at trip `first`, if the thread has a pack there. Each time the count has doubled
// is often enough to keep the center near the mean.
template <class C, class Part, int Runs>
FUSEJIT_DEVICE void keep_centered(Array<Part, Runs>& parts, int first) {
  const u32 done = static_cast<u32>(first) / C::kPacks;
  if (done == 0 || (done & (done - 1)) != 0) return;
#pragma unroll
  for (int run = 0; run < Runs; ++run) parts[run] = centered(parts[run]);
}

template <class Part, int Runs>
FUSEJIT_DEVICE void continue_with(Array<Part, Runs>& parts, const Array<Part, Runs>& later) {
#pragma unroll
  for (int run = 0; run < Runs; ++run) parts[run] = continued(parts[run], later[run]);
}

}  // namespace fusejit::kernels
