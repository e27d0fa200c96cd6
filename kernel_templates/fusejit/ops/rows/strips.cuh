// A norm over a strided axis of kWidth values, all in registers. A block takes a strip: some adjacent packs, down all
// the lines. kThreads threads share each pack's lines, so each element of a pack belongs to a unit of its own. Lines
// are whole packs, and a strip may run on from one sample into the next.
#pragma once

#include <fusejit/pipeline.cuh>
#include <fusejit/reduce.cuh>

namespace fusejit::kernels {

// Sums down a strip's columns, through shared memory. Between leave() and total(), and between publish() and
// published(), comes a barrier.
template <class C, class Result>
class StripSums {
  using R = Real<C>;

 public:
  static constexpr int kLanes = C::kBlock / C::kThreads;
  static constexpr int kColumns = kLanes * C::kPack;

  // The thread's sum for each element of its packs, in one of the strip_sets().
  FUSEJIT_DEVICE static void leave(int set, const Outputs<C>& sums) {
    reinterpret_cast<Aligned<R>*>(set_of(set))[arch::thread_index()] = {sums};
  }

  FUSEJIT_DEVICE static R total(int set, int column) {
    R sum = 0;
#pragma unroll 16
    for (int thread = 0; thread < C::kThreads; ++thread) sum += set_of(set)[thread * kColumns + column];
    return sum;
  }

  template <class T>
  FUSEJIT_DEVICE static void publish(int column, const T& value) {
    place_of<T>()[column] = value;
  }

  template <class T>
  FUSEJIT_DEVICE static T published(int column) {
    return place_of<T>()[column];
  }

  // What was published for each column of the thread's pack.
  template <class T>
  FUSEJIT_DEVICE static Array<T, C::kPack> published_pack() {
    return reinterpret_cast<const Aligned<T>*>(place_of<T>())[static_cast<u32>(arch::thread_index()) % kLanes].values;
  }

 private:
  template <class T>
  struct alignas(lesser<int>(sizeof(T) * C::kPack, 16)) Aligned {
    Array<T, C::kPack> values;
  };

  // Shared memory has the results, then the centers, and then the sets.
  template <class T>
  FUSEJIT_DEVICE static T* place_of() {
    return reinterpret_cast<T*>(arch::shared_memory() + (Same<T, Result> ? 0 : kColumns * sizeof(Result)));
  }
  FUSEJIT_DEVICE static R* set_of(int set) { return place_of<R>() + kColumns + set * C::kBlock * C::kPack; }
};

// Calls `visit` for each of the strip's columns, in one thread.
template <class Sums, int Block>
FUSEJIT_DEVICE void for_each_column(auto visit) {
#pragma unroll 1
  for (int column = arch::thread_index(); column < Sums::kColumns; column += Block) visit(column);
}

// The mean of each of the thread's columns, but for rounding.
template <class C, class Sums>
FUSEJIT_DEVICE Outputs<C> find_centers(const Held<C>* held, const Place<C>* places) {
  Outputs<C> sums{};
#pragma unroll
  for (int k = 0; k < C::kPacks; ++k) {
#pragma unroll
    for (int i = 0; i < C::kPack; ++i) sums[i] += places[k].count > 0 ? held[k][i] : 0;
  }
  Sums::leave(0, sums);
  arch::block_barrier();
  for_each_column<Sums, C::kBlock>([](int column) { Sums::publish(column, Sums::total(0, column) / C::kWidth); });
  arch::block_barrier();
  return Sums::template published_pack<Real<C>>();
}

// Gives `stage` the normalizers of the thread's columns. `first_unit` is the number of the strip's first column.
template <class C, class Stage>
FUSEJIT_DEVICE void reduce_strip(const Arguments& args, Stage& stage, const Held<C>* held, const Place<C>* places,
                                 i64 first_unit) {
  using R = Real<C>;
  using Result = typename Stage::Result;
  using Sums = StripSums<C, Result>;
  constexpr bool kCenters = Same<typename Stage::Part, Moments<R>>;
  // Also sums the deviations, to correct the rounded mean.
  constexpr bool kFine = strip_sets(sizeof(Result), sizeof(R)) == 2;

  Outputs<C> centers{};
  if constexpr (kCenters) centers = find_centers<C, Sums>(held, places);
  Outputs<C> squares{};
  Outputs<C> sums{};
#pragma unroll
  for (int k = 0; k < C::kPacks; ++k) {
    if (places[k].count == 0) continue;
#pragma unroll
    for (int i = 0; i < C::kPack; ++i) {
      const R offset = kCenters ? held[k][i] - centers[i] : held[k][i];
      sums[i] += offset;
      squares[i] = fma(offset, offset, squares[i]);
    }
  }
  Sums::leave(0, squares);
  if constexpr (kFine) Sums::leave(1, sums);
  arch::block_barrier();
  for_each_column<Sums, C::kBlock>([&](int column) {
    typename Stage::Part total{};
    if constexpr (kCenters) {
      total = {Sums::template published<R>(column), C::kWidth, kFine ? Sums::total(1, column) : 0, 0};
    }
    total.squares = Sums::total(0, column);
    const i64 unit = first_unit + column;
    Sums::publish(column, Stage::conclude(args, total, C::kWidth, unit, unit < args.rows));
  });
  arch::block_barrier();
  stage.results = Sums::template published_pack<Result>();
}

template <class C>
FUSEJIT_DEVICE void strips(const Arguments& args) {
  static_assert(C::kAligned && C::kRuns == C::kPack && C::Steps::stages() == 2);
  constexpr u32 kLanes = C::kBlock / C::kThreads;
  const auto thread = static_cast<u32>(arch::thread_index());
  const i64 first_pack = i64{arch::block_index()} * kLanes;
  const i64 pack = first_pack + thread % kLanes;
  const i64 sample = divide(pack, args.line_chunks);
  const i64 top = pack * C::kPack + sample * (C::kWidth - 1) * args.columns;  // the pack's place in the first line

  Place<C> places[C::kPacks];
#pragma unroll
  for (int k = 0; k < C::kPacks; ++k) {
    const u32 line = k * C::kThreads + thread / kLanes;
    const bool exists = pack * C::kPack < args.rows && ((k + 1) * C::kThreads <= C::kWidth || line < C::kWidth);
    places[k] = sample_place<C>(sample, line, top + line * args.columns, exists ? C::kPack : 0, false);
  }
#pragma unroll
  for (int k = 0; k < C::kPacks && starts_early(args); ++k) prefetch_packs<kStreamRoles>(args, places[k]);
  enter_stream_order(args);

  Streams<C> streams[C::kPacks];
  LaterParameters<C> parameters[C::kPacks];
#pragma unroll
  for (int k = 0; k < C::kPacks; ++k) streams[k] = {args, places[k]};
#pragma unroll
  for (int k = 0; C::kEager && k < C::kPacks; ++k) parameters[k] = {args, places[k]};
  typename C::Steps::Later::First stage;
  stage.start(args);
  Held<C> held[C::kPacks];
#pragma unroll
  for (int k = 0; k < C::kPacks; ++k) {
    held[k] = make_h(args, places[k], streams[k], FirstParameters<C>(args, places[k]));
  }

  reduce_strip<C>(args, stage, held, places, first_pack * C::kPack);
#pragma unroll
  for (int k = 0; k < C::kPacks; ++k) {
    if constexpr (!C::kEager) parameters[k] = {args, places[k]};
    stage.apply(args, places[k], streams[k], parameters[k], held[k]);
  }
}

}  // namespace fusejit::kernels
