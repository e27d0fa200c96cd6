// A row of kWidth values in the registers of kThreads threads: part of a warp, a warp, or the whole
// block. Thread t holds packs t, t + kThreads and so on, in every variant of an op.
#pragma once

#include <fusejit/stages/transform.cuh>
#include <fusejit/stages/write.cuh>

namespace fusejit::kernels {

// Each `turn` has its own slots in shared memory, so that one reduction need not wait for another's readers.
template <class C, class S>
FUSEJIT_DEVICE S across_row(const S& mine, int turn) {
  if constexpr (C::kThreads <= kWarp) {
    return mine.across(C::kThreads);
  } else {
    static_assert(C::kThreads == C::kBlock);
    constexpr int kWarps = C::kThreads / kWarp;
    constexpr int kLanes = next_power_of_two(kWarps);
    char* slots = arch::shared_memory() + sizeof(Moments<Real<C>>) * kWarps * turn;
    return across_block(mine, reinterpret_cast<S*>(slots), kWarps, kLanes);
  }
}

// Runs every stage on the packs that a row's `thread` holds. One thread of the row `reports` its statistics.
template <class C>
FUSEJIT_DEVICE void compute_row(const Arguments& args, const Array<Place<C>, C::kPacks>& places, int thread,
                                bool reports) {
  const Row<C>& row = places[0].row;
  Array<Streams<C>, C::kPacks> streams;
  Array<Addends<C>, C::kPacks> addends;
  Array<Parameters<C>, C::kPacks> parameters;
#pragma unroll
  for (int k = 0; k < C::kPacks; ++k) {
    streams[k] = {args, places[k]};
    if constexpr (C::kEager) addends[k] = {args, places[k]};
  }
  if constexpr (C::kEager) {
#pragma unroll
    for (int k = 0; k < C::kPacks; ++k) parameters[k] = {args, places[k]};
  }
  Writer<C> writer(args);

  Array<Held<C>, C::kPacks> held;
#pragma unroll
  for (int k = 0; k < C::kPacks; ++k) {
    if constexpr (!C::kEager) addends[k] = {args, places[k]};
    held[k] = add<C>(args, streams[k], addends[k]);
    store_residual<C>(args, places[k], held[k]);
  }

  Normalizer<C> normalizer{};
  if constexpr (C::kNorm != Norm::none) {
    normalizer =
        conclude<C>(args, across_row<C>(statistics_of<C, 1>({}, held, places)[0], 0), C::kWidth, row.number, reports);
  }

  const auto idle = [&](int k) {  // the same for a whole warp
    return !C::kStaged && (k + 1) * C::kThreads * C::kPack > C::kWidth &&
           (k * C::kThreads + (thread & -kWarp)) * C::kPack >= C::kWidth;
  };
  Array<Outputs<C>, C::kPacks> results;
  Peak<Real<C>> peak{};
#pragma unroll
  for (int k = 0; k < C::kPacks; ++k) {
    if (C::kQuant != Quant::per_token && idle(k)) break;
    if constexpr (!C::kEager) parameters[k] = {args, places[k]};
    results[k] = transform<C>(args, held[k], parameters[k], normalizer);
    if constexpr (C::kQuant == Quant::per_token) {
      peak = peak.merged(peak_of<C>(results[k], places[k]));
    } else {
      writer.write(places[k], results[k]);
    }
  }
  if constexpr (C::kQuant == Quant::per_token) {
    writer.scale_to(across_row<C>(peak, 1), row, 0, reports);
#pragma unroll
    for (int k = 0; k < C::kPacks; ++k) writer.write(places[k], results[k]);
  }
}

template <class C>
FUSEJIT_DEVICE void row(const Arguments& args) {
  constexpr int kRows = C::kBlock / C::kThreads;
  const auto in_block = static_cast<u32>(arch::thread_index());
  const auto thread = static_cast<int>(kRows > 1 ? in_block % C::kThreads : in_block);
  const i64 number = static_cast<i64>(arch::block_index()) * kRows + (kRows > 1 ? in_block / C::kThreads : 0);
  const bool exists = kRows == 1 || number < args.rows;
  const Row<C> row = trailing_row<C>(args, number);

  Array<Place<C>, C::kPacks> places;
#pragma unroll
  for (int k = 0; k < C::kPacks; ++k) {
    const int column = (k * C::kThreads + thread) * C::kPack;
    const bool all_whole = (k + 1) * C::kThreads * C::kPack <= C::kWidth;
    places[k] = {row, column, pack_count<C>(all_whole ? C::kPack : C::kWidth - column, exists),
                 (thread & (kWarp - 1)) > 0};
  }

  if constexpr (C::kEager) arch::prefetch_parameters(args);
  // Misaligned rows of whole packs are too rare to compile it for.
  if constexpr (!C::kWhole) {
#pragma unroll
    for (int k = 0; k < C::kPacks && starts_early(args); ++k) {
      prefetch_packs<C, Role::x, Role::residual>(args, places[k]);
      if constexpr (C::kEager) prefetch_packs<C, Role::weight, Role::bias, Role::input_bias>(args, places[k]);
    }
  }
  enter_stream_order(args);
  compute_row<C>(args, places, thread, exists && thread == 0);
}

}  // namespace fusejit::kernels
