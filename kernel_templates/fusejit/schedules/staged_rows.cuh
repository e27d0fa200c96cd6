// Rows that are not whole packs, and so start at any address. A block takes a run of them, which is one span of
// memory, and moves it to and from shared memory in aligned chunks. There, each element is within reach without
// shifting. A pack is every kThreads-th element, so that adjacent lanes use adjacent banks.
//
// With kInterleaved, the rows are the columns of a strided axis, and a block takes whole samples.
#pragma once

#include <fusejit/schedules/row.cuh>

namespace fusejit::kernels {

template <class C>
inline constexpr int kRowsInRound = C::kBlock / C::kThreads;

template <class C>
inline constexpr int kRowsInBlock = kRowsInRound<C> * C::kRounds;

// A block's rows of one tensor in shared memory, where they lie as far from a chunk's start as they do in the tensor.
template <class C, Role R, int Offset>
class Image {
  static constexpr int kChunk = 16;
  static constexpr int kSize = sizeof(typename Operand<C, R>::T);
  static constexpr int kRowBytes = kSize * C::kWidth * (R == Role::y || R == Role::y_unquantized ? 1 : kHalves<C>);
  static constexpr int kMostChunks = kRowsInBlock<C> * kRowBytes / kChunk;

 public:
  static constexpr int kEnd = Offset + (Has<C, R> ? (kMostChunks + 2) * kChunk : 0);

  FUSEJIT_DEVICE Image(const Arguments& args, const Row<C>& first, int rows)
      : args_(args), first_(first), rows_(rows) {}

  // Points `row` into this image, after so many whole rows and single values.
  FUSEJIT_DEVICE void point(Row<C>& row, int rows, int values) const {
    if constexpr (Has<C, R>) row.starts[kSlotOf<C, R>] = start() + rows * kRowBytes + values * kSize;
  }

  FUSEJIT_DEVICE void prefetch() const {
    if constexpr (Has<C, R>) {
      if (is_one_span()) for_each_chunk([](char* /*shared*/, char* global) { arch::prefetch_to_l2(global); });
    }
  }

  FUSEJIT_DEVICE void fill() const {
    if constexpr (Has<C, R>) {
      visit([](char* shared, char* global) { arch::copy_to_shared<kChunk>(reinterpret_cast<u32*>(shared), global); },
            [](char* shared, char* global) { copy_element<Memory::shared, Memory::global>(shared, global); });
    }
  }

  FUSEJIT_DEVICE void drain() const {
    if constexpr (Has<C, R>) {
      visit([](char* shared, char* global) { store_aligned(global, Chunk(*reinterpret_cast<Chunk*>(shared))); },
            [](char* shared, char* global) { copy_element<Memory::global, Memory::shared>(global, shared); });
    }
  }

 private:
  using Chunk = Pack<f32, kChunk / 4>;

  template <Memory To, Memory From>
  FUSEJIT_DEVICE static void copy_element(char* to, const char* from) {
    u32 words[2];
    load_element<kSize, From>(words, from);
    store_element<kSize, To>(to, words);
  }

  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  FUSEJIT_DEVICE static char* address(const Row<C>& row) { return reinterpret_cast<char*>(row.starts[kSlotOf<C, R>]); }

  [[nodiscard]] FUSEJIT_DEVICE int shift() const { return static_cast<int>(first_.starts[kSlotOf<C, R>] % kChunk); }
  [[nodiscard]] FUSEJIT_DEVICE int start() const { return Offset + shift(); }
  [[nodiscard]] FUSEJIT_DEVICE int head_bytes() const { return lesser(-shift() & (kChunk - 1), rows_ * kRowBytes); }
  [[nodiscard]] FUSEJIT_DEVICE int body_bytes() const { return (rows_ * kRowBytes - head_bytes()) & -kChunk; }

  [[nodiscard]] FUSEJIT_DEVICE bool is_one_span() const {
    const auto& strides = args_.matrices.items[static_cast<int>(R)].byte_strides;
    return C::kInterleaved || (strides[0] == kRowBytes && (strides[1] | strides[2]) == 0);
  }

  template <class Visit>
  FUSEJIT_DEVICE void for_each_chunk(Visit chunk) const {
    const int mine = arch::thread_index() * kChunk;
    char* const shared = arch::shared_memory() + start() + head_bytes() + mine;
    char* const global = address(first_) + head_bytes() + mine;
#pragma unroll
    for (int at = 0; at < kMostChunks * kChunk; at += C::kBlock * kChunk) {
      if (at < body_bytes() - mine) chunk(shared + at, global + at);
    }
  }

  // Covers the rows with whole chunks where it can, and otherwise with elements.
  template <class VisitChunk, class VisitElement>
  FUSEJIT_DEVICE void visit(VisitChunk chunk, VisitElement element) const {
    char* const shared = arch::shared_memory() + start();
    if (is_one_span()) {
      for_each_chunk(chunk);
      const int edge = arch::thread_index() * kSize;
      const int at = edge < head_bytes() ? edge : edge + body_bytes();
      if (at < rows_ * kRowBytes) element(shared + at, address(first_) + at);
      return;
    }
#pragma unroll 1
    for (int index = arch::thread_index() / C::kThreads; index < rows_; index += kRowsInRound<C>) {
      char* const global = address(trailing_row<C>(args_, first_.number + index));
#pragma unroll 4
      for (int at = arch::thread_index() % C::kThreads * kSize; at < kRowBytes; at += C::kThreads * kSize) {
        element(shared + index * kRowBytes + at, global + at);
      }
    }
  }

  const Arguments& args_;
  const Row<C>& first_;
  int rows_;
};

// The thread's row in a round. A warp's rows lie as far apart as spreads rows of odd width over all the banks.
template <class C>
FUSEJIT_DEVICE int row_in_round() {
  constexpr int kWarps = C::kBlock / kWarp;
  constexpr bool kHalfWords = sizeof(typename C::X) == 2 && C::kWidth % 2 == 1;
  constexpr u32 kApart = C::kInterleaved ? 1 : lesser(kWarps & -kWarps, C::kThreads * (kHalfWords ? 2 : 1));
  const u32 warp = static_cast<u32>(arch::thread_index()) / kWarp;
  const u32 in_warp = static_cast<u32>(lane_index()) / C::kThreads;
  return static_cast<int>((warp / kApart * (kWarp / C::kThreads) + in_warp) * kApart + warp % kApart);
}

template <class C>
FUSEJIT_DEVICE void staged_rows(const Arguments& args) {
  static_assert(C::kStaged && C::kThreads <= kWarp);
  const i64 share = C::kInterleaved ? args.team.slice : kRowsInBlock<C>;
  const Row<C> first = trailing_row<C>(args, arch::block_index() * share);
  const int rows = static_cast<int>(lesser(args.rows - first.number, share));
  const Image<C, Role::x, 0> x(args, first, rows);
  const Image<C, Role::residual, x.kEnd> residual(args, first, rows);
  const Image<C, Role::residual_out, residual.kEnd> residual_out(args, first, rows);
  const Image<C, Role::y_unquantized, residual_out.kEnd> y_unquantized(args, first, rows);
  const Image<C, Role::y, y_unquantized.kEnd> y(args, first, rows);

  if (starts_early(args)) {
    x.prefetch();
    residual.prefetch();
  }
  enter_stream_order(args);
  x.fill();
  residual.fill();
  arch::wait_for_copies();
  arch::block_barrier();

  const auto thread = static_cast<int>(static_cast<u32>(arch::thread_index()) % C::kThreads);
#pragma unroll 1
  for (int round = 0; round < C::kRounds; ++round) {
    // A row past the last works on whatever its place in shared memory holds, and nobody reads its results. An
    // interleaved one may have no place, and so has no values.
    const int index = round * kRowsInRound<C> + row_in_round<C>();
    Row<C> row = trailing_row<C>(args, first.number + lesser(index, rows - 1));
    int rows_before = index;  // or before its sample
    if constexpr (C::kInterleaved) {
      rows_before =
          static_cast<int>(divide(static_cast<u32>(index), args.team.line_length) * args.team.line_length.value);
    }
    x.point(row, rows_before, index - rows_before);
    residual.point(row, rows_before, index - rows_before);
    residual_out.point(row, rows_before, index - rows_before);
    y_unquantized.point(row, rows_before, index - rows_before);
    y.point(row, rows_before, index - rows_before);

    Array<Place<C>, C::kPacks> places;
#pragma unroll
    for (int k = 0; k < C::kPacks; ++k) {
      const int left = C::kWidth / C::kThreads - k * C::kPack;
      const int count = thread < C::kWidth % C::kThreads ? lesser(left + 1, C::kPack) : lesser(left, C::kPack);
      places[k] = {row, k * C::kPack * C::kThreads + thread, C::kInterleaved && index >= rows ? 0 : count, false};
    }
    compute_row<C>(args, places, thread, index < rows && thread == 0);
  }
  arch::block_barrier();
  residual_out.drain();
  y_unquantized.drain();
  y.drain();
}

}  // namespace fusejit::kernels
