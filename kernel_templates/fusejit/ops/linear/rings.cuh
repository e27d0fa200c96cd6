// The ring of stages through which weights reach a block. Either kind gives the warps that multiply:
//
//   before_wait()  with `constant_weights`, starts the first copies; without, it may only prefetch
//   after_wait()   starts them otherwise, once those of x have been
//   wait_for_x()   waits for the thread's first copies of x
//   acquire()      waits for the next stage, and returns its address
//   release()      lets that stage be filled again
#pragma once

#include <fusejit/ops/linear/weight_scales.cuh>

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
    arch::open_signal(&header().filled[slot], Scaled<C> ? 1 + kWarp : 1);
    arch::open_signal(&header().emptied[slot], C::kWarps * kWarp);
    arch::publish_signals();
  }

  // All that the further warps do. Scales have warps of their own, since those wait for their loads.
  FUSEJIT_DEVICE static void produce(const LinearArguments& args, const Work<C>& work) {
    constexpr int kDrivers = C::kBlock / kWarp - C::kWarps - C::kScaleWarps;
    const int number = uniform_if_narrow<C>(warp_index() - C::kWarps);
    if constexpr (Scaled<C>) {
      if (number >= kDrivers) return copy_scales(args, work, number - kDrivers);
    }
    StageWalk<C> walk;
    for (int slot = 0; !args.constant_weights && slot < args.prefetched_stages && walk.has_stage(work); ++slot) {
      const Copy copy = copy_for(walk.source(args, work));
      if (slot % kDrivers == number && lane_index() < copy.columns) arch::prefetch_in_bulk(copy.from, copy.bytes);
      walk.advance(args, work);
    }
    fill_in_turn<kDrivers>(
        args, work, number, [](const StageSource& from) { return copy_for(from); },
        [](const Copy& copy, char* stage, u64* filled) {
          arch::warp_barrier();
          if (lane_index() == 0) arch::arrive_announcing(filled, copy.columns * copy.bytes);
          if (lane_index() >= copy.columns) return;
          char* const to = stage + offset_in_slice<C>(lane_index(), 0);
          arch::before_wait([&] { arch::copy_in_bulk(to, copy.from, copy.bytes, filled); });
        });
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

  FUSEJIT_DEVICE static Copy copy_for(const StageSource& from) {
    return {from.weight + (from.panel.first + lane_index()) * from.stride + weight_bytes<C>(from.k),
            static_cast<int>(weight_bytes<C>(lesser(C::kWidth - from.k, int{C::kChunk}))), from.panel.columns};
  }

  FUSEJIT_DEVICE static void copy_scales(const LinearArguments& args, const Work<C>& work, int number) {
    const auto load = [&](const StageSource& from) {
      return arch::before_wait([&] { return start_scale_copy<C>(args, from); });
    };
    fill_in_turn<C::kScaleWarps>(args, work, number, load, [](const auto& scales, char* stage, u64* filled) {
      scales.store(stage);
      arch::arrive(filled);
    });
  }

  // So many warps take the ring's slots in turn. The next kernel may start only when every warp has released it or
  // ended, and an emptied slot shows that the wait for the kernel before is over.
  template <u32 Warps>
  FUSEJIT_DEVICE static void fill_in_turn(const LinearArguments& args, const Work<C>& work, u32 number,
                                          const auto& prepare, const auto& fill) {
    if (!args.constant_weights) enter_stream_order(args);
    RingPlace<C> place;
    for (StageWalk<C> walk; walk.has_stage(work); walk.advance(args, work), place.advance(args)) {
      if (place.slot % Warps != number) continue;
      const auto prepared = prepare(walk.source(args, work));
      if (place.round > 0) {
        arch::wait_for_round(&header().emptied[place.slot], place.round - 1);
        if (args.release_successor) arch::release_successor();
      }
      fill(prepared, place.stage(), &header().filled[place.slot]);
    }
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
  using T = typename C::Code;

  static constexpr int kLines = C::kTransposed ? kSliceValues<C> : C::kColumns;
  static constexpr int kValues = kLinePieces<C> * kInPiece<T>;  // elements, of which one of fp4 has two codes
  static constexpr bool kInBackground = C::kAligned && arch::kCopiesInBackground;
  // Other copies need registers.
  static constexpr int kAtOnce = kInBackground ? kLines : 2048 / greater<int>(sizeof(T), 2) / kValues;

  FUSEJIT_DEVICE void fill_first_round() {
    while (place_.round == 0) fill();
  }

  // Past the last stage the group is empty, so that as many are always in flight.
  FUSEJIT_DEVICE void fill() {
    if (walk_.has_stage(work_)) {
      const StageSource from = walk_.source(args_, work_);
      const auto line_at = lines_of(from);
      walk_.advance(args_, work_);
      const auto scales = start_scale_copy<C>(args_, from);
      if constexpr (!kInBackground) prefetch_slice(walk_);
#pragma unroll 1
      for (int first = 0; first < kLines; first += kAtOnce) {
        copy_lines<C, T, kAtOnce, kValues, C::kTransposed>(
            first, line_at, place_.stage() + offset_of_slice<C>(),
            [](int line, int piece) { return offset_in_slice<C>(line, piece); });
      }
      scales.store(place_.stage());
    }
    arch::end_copy_group();
    place_.advance(args_);
  }

  // A function from a line's number to that line of the warp's slice.
  FUSEJIT_DEVICE static auto lines_of(const StageSource& from) {
    constexpr int kInElement = Same<T, fp4_e2m1> ? 2 : 1;
    const Panel panel = from.panel;
    const i64 stride = from.stride;
    const u32 k = from.k + warp_index() * kSliceValues<C>;
    const u32 first = panel.first;
    const int depth = C::kWidth % C::kChunk == 0 ? kSliceValues<C> : C::kWidth - static_cast<int>(k);
    const char* const corner =
        from.weight + (C::kTransposed ? k * stride + weight_bytes<C>(first) : first * stride + weight_bytes<C>(k));
    return [=](u32 line) {
      const u32 row = C::kTransposed ? exchanged_line<C>(line) : line;
      return Line{corner + row * stride, C::kTransposed ? panel.columns : depth / kInElement,
                  static_cast<int>(row) < (C::kTransposed ? depth : panel.columns)};
    };
  }

  FUSEJIT_DEVICE void prefetch_slice(const StageWalk<C>& walk) const {
    constexpr int kStep = kCacheLineBytes / sizeof(T);
    constexpr int kSteps = (kValues + kStep - 1) / kStep;
    if (!walk.has_stage(work_)) return;
    const auto line_at = lines_of(walk.source(args_, work_));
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
