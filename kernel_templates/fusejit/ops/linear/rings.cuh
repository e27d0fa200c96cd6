// The ring of stages through which weights reach a block. Either kind gives the warps that multiply:
//
//   before_wait()  with `constant_weights`, starts the first copies; without, it may only prefetch
//   after_wait()   starts them otherwise, once those of x have been
//   wait_for_x()   waits for the thread's first copies of x
//   acquire()      waits for the next stage, and returns its address
//   release()      lets that stage be filled again
#pragma once

#include <fusejit/ops/linear/panels.cuh>

namespace fusejit::kernels::linear {

// A place in the ring, and how often the ring has been gone round.
template <class C>
struct RingPlace {
  int slot = 0;
  int round = 0;

  [[nodiscard]] FUSEJIT_DEVICE char* stage() const {
    return arch::shared_memory() + sizeof(LinearHeader) + slot * C::kStageBytes;
  }

  FUSEJIT_DEVICE void advance(const LinearArguments& args) {
    if (++slot < args.stages) return;
    slot = 0;
    ++round;
  }
};

// Further warps have the copy engine fetch each column's chunk. That needs aligned weights of [N, K], and leaves the
// end of a short chunk as it was.
template <class C>
class EngineRing {
 public:
  FUSEJIT_DEVICE EngineRing(const LinearArguments& args, const Work<C>& work)
      : args_(args), is_refilled_(work.panels * work.chunks() > args.stages) {}

  // A barrier of the whole block follows.
  FUSEJIT_DEVICE static void open(const LinearArguments& args) {
    const int slot = arch::thread_index();
    if (slot >= args.stages) return;
    arch::open_signal(&header().filled[slot], 1);
    arch::open_signal(&header().emptied[slot], C::kWarps * kWarp);
    arch::publish_signals();
  }

  // All that the further warps do. They take the ring's slots in turn. The next kernel may start only when every warp
  // has released it or ended, and an emptied slot shows that the wait for the kernel before is over.
  FUSEJIT_DEVICE static void produce(const LinearArguments& args, const Work<C>& work) {
    constexpr u32 kProducers = C::kBlock / kWarp - C::kWarps;
    const auto is_own = [](u32 slot) { return slot % kProducers == static_cast<u32>(warp_index() - C::kWarps); };
    if (!args.constant_weights) {
      StageWalk<C> walk;
      for (int slot = 0; slot < args.prefetched_stages && walk.has_stage(work); ++slot, walk.advance(args, work)) {
        if (!is_own(slot)) continue;
        const Copy copy = copy_for(args, work, walk);
        if (lane_index() < copy.columns) arch::prefetch_in_bulk(copy.from, copy.bytes);
      }
      arch::wait_for_predecessor();
    }
    if (args.release_successor && !args.constant_weights) arch::release_successor();
    RingPlace<C> place;
    for (StageWalk<C> walk; walk.has_stage(work); walk.advance(args, work), place.advance(args)) {
      if (!is_own(place.slot)) continue;
      const Copy copy = copy_for(args, work, walk);
      if (place.round > 0) {
        arch::wait_for_round(&header().emptied[place.slot], place.round - 1);
        if (args.release_successor) arch::release_successor();
      }
      u64* const filled = &header().filled[place.slot];
      arch::warp_barrier();
      if (lane_index() == 0) arch::arrive_announcing(filled, copy.columns * copy.bytes);
      if (lane_index() >= copy.columns) continue;
      char* const to = place.stage() + offset_in_slice<C>(lane_index(), 0);
      arch::before_wait([&] { arch::copy_in_bulk(to, copy.from, copy.bytes, filled); });
    }
  }

  FUSEJIT_DEVICE void before_wait() {}
  FUSEJIT_DEVICE void after_wait() {}
  FUSEJIT_DEVICE void wait_for_x() { arch::wait_for_copies(); }

  FUSEJIT_DEVICE char* acquire() {
    arch::wait_for_round(&header().filled[place_.slot], place_.round);
    return place_.stage();
  }

  // Every thread arrives for its own reads, since racecheck does not let one lane answer for its warp.
  FUSEJIT_DEVICE void release() {
    if (is_refilled_) arch::arrive(&header().emptied[place_.slot]);
    place_.advance(args_);
  }

 private:
  // A lane's, if it is among the first `columns`.
  struct Copy {
    const char* from;
    int bytes;
    int columns;
  };

  FUSEJIT_DEVICE static Copy copy_for(const LinearArguments& args, const Work<C>& work, const StageWalk<C>& walk) {
    constexpr int kSize = sizeof(Element<C>);
    const StageSource from = walk.source(args, work);
    return {from.weight + (from.panel.first + lane_index()) * from.stride + i64{from.k} * kSize,
            lesser(C::kWidth - from.k, int{C::kChunk}) * kSize, from.panel.columns};
  }

  const LinearArguments& args_;
  bool is_refilled_;
  RingPlace<C> place_;
};

// Each warp copies its own slice of a stage, so no warp waits for another. What lies outside a weight becomes zero.
// Every release() ends a group of copies.
template <class C>
class WarpRing {
 public:
  FUSEJIT_DEVICE WarpRing(const LinearArguments& args, const Work<C>& work) : args_(args), work_(work) {}

  FUSEJIT_DEVICE void before_wait() {
    if (args_.constant_weights) return arch::before_wait([&] { fill_first_round(); });
    StageWalk<C> walk;
    for (int slot = 0; slot < args_.prefetched_stages; ++slot, walk.advance(args_, work_)) prefetch_slice(walk);
  }

  FUSEJIT_DEVICE void after_wait() { fill_first_round(); }

  FUSEJIT_DEVICE void wait_for_x() {
    args_.constant_weights ? arch::wait_for_copies() : wait_for_groups_but(args_.stages - 1);
  }

  FUSEJIT_DEVICE char* acquire() {
    wait_for_groups_but(args_.stages - 1);
    arch::warp_barrier();
    return place_.stage();
  }

  FUSEJIT_DEVICE void release() {
    arch::warp_barrier();
    fill();
  }

 private:
  using T = Element<C>;

  static constexpr int kLines = C::kTransposed ? kSliceValues<C> : C::kColumns;
  static constexpr int kValues = C::kTransposed ? C::kColumns : kSliceValues<C>;
  static constexpr bool kInBackground = C::kAligned && arch::kCopiesInBackground;
  static constexpr int kAtOnce = kInBackground ? kLines : 2048 / sizeof(T) / kValues;  // else they need registers

  FUSEJIT_DEVICE void fill_first_round() {
    while (place_.round == 0) fill();
  }

  // Past the last stage the group is empty, so that as many are always in flight.
  FUSEJIT_DEVICE void fill() {
    if (walk_.has_stage(work_)) {
      const auto line_at = lines_of(walk_);
      walk_.advance(args_, work_);
      if constexpr (!kInBackground) prefetch_slice(walk_);
#pragma unroll 1
      for (int first = 0; first < kLines; first += kAtOnce) {
        copy_lines<C, T, kAtOnce, kValues, C::kTransposed>(
            first, line_at, place_.stage() + offset_of_slice<C>(),
            [](int line, int piece) { return offset_in_slice<C>(line, piece); });
      }
    }
    arch::end_copy_group();
    place_.advance(args_);
  }

  // A function from a line's number to that line of the warp's slice.
  [[nodiscard]] FUSEJIT_DEVICE auto lines_of(const StageWalk<C>& walk) const {
    constexpr i64 kSize = sizeof(T);
    const StageSource from = walk.source(args_, work_);
    const Panel panel = from.panel;
    const i64 stride = from.stride;
    const u32 k = from.k + warp_index() * kSliceValues<C>;
    const u32 first = panel.first;
    const int depth = C::kWidth % C::kChunk == 0 ? kSliceValues<C> : C::kWidth - static_cast<int>(k);
    const char* const corner = from.weight + (C::kTransposed ? k * stride + first * kSize : first * stride + k * kSize);
    return [=](u32 line) {
      const u32 row = C::kTransposed ? exchanged_line<C>(line) : line;
      return Line{corner + row * stride, C::kTransposed ? panel.columns : depth,
                  static_cast<int>(row) < (C::kTransposed ? depth : panel.columns)};
    };
  }

  FUSEJIT_DEVICE void prefetch_slice(const StageWalk<C>& walk) const {
    constexpr int kStep = kCacheLineBytes / sizeof(T);
    constexpr int kSteps = (kValues + kStep - 1) / kStep;
    if (!walk.has_stage(work_)) return;
    const auto line_at = lines_of(walk);
#pragma unroll
    for (int i = 0; i < kLines * kSteps; i += kWarp) {
      const int number = i + lane_index();
      const Line line = line_at(number / kSteps);
      const int value = number % kSteps * kStep;
      if (number < kLines * kSteps && line.exists && value < line.count) {
        arch::prefetch_to_l2(line.begin + value * sizeof(T));
      }
    }
  }

  const LinearArguments& args_;
  const Work<C>& work_;
  StageWalk<C> walk_;
  RingPlace<C> place_;
};

}  // namespace fusejit::kernels::linear
