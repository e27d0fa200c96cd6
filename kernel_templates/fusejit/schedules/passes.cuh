// A block's passes over its slice of a unit that is too large for registers. Each thread takes one pack
// a step, at `locate(step)`, and kPacks steps at a time to keep several loads in flight. Steps that
// exist come first. A thread reads back only the shared memory that it wrote itself.
#pragma once

#include <fusejit/stages/transform.cuh>

namespace fusejit::kernels {

template <class C>
struct Batch {
  Array<Place, C::kPacks> places;
  Array<Held<C>, C::kPacks> held;
};

template <class C>
FUSEJIT_DEVICE Held<C>& held_slot(const Arguments& args, int step) {
  auto* slots = reinterpret_cast<Held<C>*>(arch::shared_memory() + args.team.held_offset);
  return slots[step * arch::block_threads() + arch::thread_index()];
}

// Runs the add stage, keeps what fits in shared memory, and shows each batch to `visit`.
template <class C, class Locate, class Visit>
FUSEJIT_DEVICE void first_pass(const Arguments& args, Locate locate, Visit visit) {
#pragma unroll 1
  for (int first = 0; first < args.team.steps; first += C::kPacks) {
    Batch<C> batch;
    Array<Streams<C>, C::kPacks> streams;
#pragma unroll
    for (int k = 0; k < C::kPacks; ++k) {
      batch.places[k] = locate(first + k);
      streams[k] = {args, batch.places[k]};
    }
#pragma unroll
    for (int k = 0; k < C::kPacks; ++k) {
      batch.held[k] = add<C>(args, streams[k], Addends<C>(args, batch.places[k]));
      store_residual<C>(args, batch.places[k], batch.held[k]);
      if (first + k < args.team.held_steps) held_slot<C>(args, first + k) = batch.held[k];
    }
    visit(batch);
  }
}

// Shows each batch to `visit` again, last first: what was not kept is then most likely still in L2.
// `held_steps` covers every step, or whole batches.
template <class C, class Locate, class Visit>
FUSEJIT_DEVICE void later_pass(const Arguments& args, Locate locate, Visit visit) {
#pragma unroll 1
  for (int first = ((args.team.steps + C::kPacks - 1) / C::kPacks - 1) * C::kPacks; first >= 0; first -= C::kPacks) {
    Batch<C> batch;
#pragma unroll
    for (int k = 0; k < C::kPacks; ++k) batch.places[k] = locate(first + k);
    if (first < args.team.held_steps) {
#pragma unroll
      for (int k = 0; k < C::kPacks; ++k)
        batch.held[k] = held_slot<C>(args, lesser(first + k, args.team.held_steps - 1));
    } else {
#pragma unroll
      for (int k = 0; k < C::kPacks; ++k) batch.held[k] = load_again<C>(args, batch.places[k]);
    }
    visit(batch);
  }
}

}  // namespace fusejit::kernels
