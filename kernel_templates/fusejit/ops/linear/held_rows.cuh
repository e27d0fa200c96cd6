// The rows of x in shared memory. Each warp holds its own slices of `span` chunks. If those are not all, the chunks
// pass through their places in turn, once for each group.
#pragma once

#include <fusejit/ops/linear/panels.cuh>

namespace fusejit::kernels::linear {

template <class C>
class HeldRows {
 public:
  FUSEJIT_DEVICE HeldRows(const LinearArguments& args, const Work<C>& work)
      : args_(args),
        rows_(work.rows),
        chunks_(work.chunks()),
        first_slice_(kept(args.x_offset + warp_index() * args.held_rows * kSliceBytes)) {}

  [[nodiscard]] FUSEJIT_DEVICE int span() const { return SumsExperts<C> ? lesser(args_.span, chunks_) : args_.span; }
  [[nodiscard]] FUSEJIT_DEVICE bool holds_all() const { return HasOneChunk<C> || span() == chunks_; }

  // The warp's slices of all rows, at one place.
  [[nodiscard]] FUSEJIT_DEVICE char* slices_at(int place) const {
    return arch::shared_memory() + (first_slice_ + place * args_.held_rows * (C::kWarps * kSliceBytes));
  }

  [[nodiscard]] FUSEJIT_DEVICE char* piece_at(int place, int row, int piece) const {
    return slices_at(place) + offset_among_slices<C>(row, piece);
  }

  // Starts copying `chunks` adjacent chunks, in the thread's current group. A row that is not in a chunk's visit keeps
  // what its place held before.
  FUSEJIT_DEVICE void copy(int first_chunk, int first_place, int chunks) const {
    using T = Element<C>;
    constexpr int kAtOnce = greater(kWarp / C::kPieces, 4);
#pragma unroll 1
    for (int first_row = 0; first_row < rows_; first_row += kAtOnce) {
#pragma unroll 1
      for (int i = 0; i < chunks; ++i) {
        const Chunk chunk = chunk_at<C>(first_chunk + i);
        const int k = chunk.in_row * C::kChunk + warp_index() * kSliceValues<C>;
        const auto line_at = [&](int row) {
          Line line{.begin = header().row_starts[kLinearX][row] + k * sizeof(T),
                    .count = C::kWidth % C::kChunk == 0 ? kSliceValues<C> : C::kWidth - k,
                    .wanted = row < rows_};
          if constexpr (SumsExperts<C>) {
            const u8 slot = Visits<C>::in(args_).slot_in_visit[chunk.visit][row];
            line.wanted = slot != kNoSlot;
            line.begin += (line.wanted ? slot : 0) * args_.experts.slot_stride;
          }
          return line;
        };
        copy_lines<C, T, kAtOnce, kSliceValues<C>>(
            first_row, line_at, slices_at(first_place + i),
            [](int row, int piece) { return offset_among_slices<C>(row, piece); });
      }
    }
  }

  // Once a chunk has been used, gives its place to the one that comes `span` later. That copy is a group of its own
  // where the engine fetches the weights, and otherwise joins the next group that the ring ends.
  FUSEJIT_DEVICE void refill(int chunk, int place, bool in_last_group) const {
    if (holds_all()) return;
    const int next = chunk + args_.span;
    arch::warp_barrier();
    if (next < chunks_ || !in_last_group) copy(next < chunks_ ? next : next - chunks_, place, 1);
    if constexpr (C::kCopyEngine) arch::end_copy_group();
  }

  // Waits for the oldest refill. Each chunk has `stages`, and its refill() comes before them or else after.
  FUSEJIT_DEVICE void wait_for_refill(int stages, bool refills_before) const {
    if (holds_all()) return;
    const int groups_since = C::kCopyEngine ? args_.span : (args_.span - (refills_before ? 0 : 1)) * stages;
    groups_since == 0 ? arch::wait_for_copies() : wait_for_groups_but(groups_since - 1);
    arch::warp_barrier();
  }

 private:
  static constexpr int kSliceBytes = C::kPieces * kPieceBytes;

  const LinearArguments& args_;
  int rows_;
  int chunks_;
  int first_slice_;
};

}  // namespace fusejit::kernels::linear
