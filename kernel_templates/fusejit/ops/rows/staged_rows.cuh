// Rows that are not whole packs, and so start at any address. A block takes a run of them, which is one span of
// memory, and moves it to and from shared memory in aligned chunks. There, each element is within reach without
// shifting. A pack is every kThreads-th element, so that adjacent lanes use adjacent banks.
//
// With kInterleaved, the rows are the columns of a strided axis, and a block takes whole samples.
#pragma once

#include <fusejit/ops/rows/row.cuh>

namespace fusejit::kernels {

template <class C>
inline constexpr int kRowsInRound = C::kBlock / C::kThreads;

template <class C>
inline constexpr int kRowsInBlock = kRowsInRound<C> * C::kRounds;

// A block's rows of one full-size tensor in shared memory, from `Offset` on. They lie as far from a chunk's start
// there as they do in the tensor.
template <class C, Role R, int Offset>
class Image {
  static constexpr int kChunk = kStagingChunk;
  static constexpr int kSize = sizeof(TypeOf<C, R>);
  static constexpr int kRowBytes = kSize * C::kWidth * (Among<R, kAsXRoles> ? kHalves<C> : 1);
  static constexpr int kMostChunks = kRowsInBlock<C> * kRowBytes / kChunk;

 public:
  static constexpr int kEnd = Offset + kMostChunks * kChunk + kImagePadding;

  FUSEJIT_DEVICE Image(const Arguments& args, const Row<C>& first, int rows)
      : args_(args), first_(first), rows_(rows) {}

  // Points `row` into this image, after so many whole rows and single values.
  FUSEJIT_DEVICE void point(Row<C>& row, int rows, int values) const {
    row.starts[kSlotOf<C, R>] = start() + rows * kRowBytes + values * kSize;
  }

  FUSEJIT_DEVICE void prefetch() const {
    if constexpr (Among<R, kInputRoles>) {
      if (is_one_span()) for_each_chunk([](char* /*shared*/, char* global) { arch::prefetch_to_l2(global); });
    }
  }

  FUSEJIT_DEVICE void fill() const {
    if constexpr (Among<R, kInputRoles>) {
      visit([](char* shared, char* global) { arch::copy_to_shared<kChunk>(reinterpret_cast<u32*>(shared), global); },
            [](char* shared, char* global) { copy_element<Memory::shared, Memory::global>(shared, global); });
    }
  }

  FUSEJIT_DEVICE void drain() const {
    if constexpr (Among<R, kOutputRoles>) {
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
    const auto& strides = matrix_of<C, R>(args_).byte_strides;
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

// The images of a set of tensors, back to back, and then y's, which is written last.
template <class C, Roles Set, int Offset = 0>
struct Images {
  using First = Image<C, Set == 0 ? Role::y : first_of(Set), Offset>;

  const Arguments& args;
  const Row<C>& first;
  int rows;

  template <class Visit>
  FUSEJIT_DEVICE void for_each(Visit visit) const {
    visit(First(args, first, rows));
    if constexpr (Set != 0) {
      const Images<C, rest_of(Set), First::kEnd> others{args, first, rows};
      others.for_each(visit);
    }
  }
};

// Which of a round's rows the thread works on. Adjacent rows would make a warp's lanes meet in a bank: with 4 threads
// a row and a width of 33 words, rows 0 and 1 read banks 0-3 and 1-4. So a warp takes rows that lie kApart apart, here
// 4, which start 4 banks apart. The warps beside it take the rows in between.
template <class C>
FUSEJIT_DEVICE int row_in_round() {
  constexpr int kWarps = C::kBlock / kWarp;
  constexpr bool kHalfWords = sizeof(TypeOf<C, Role::x>) == 2 && C::kWidth % 2 == 1;
  constexpr u32 kApart = C::kInterleaved ? 1 : lesser(kWarps & -kWarps, C::kThreads * (kHalfWords ? 2 : 1));
  const u32 warp = static_cast<u32>(arch::thread_index()) / kWarp;
  const u32 in_warp = static_cast<u32>(lane_index()) / C::kThreads;
  return static_cast<int>((warp / kApart * (kWarp / C::kThreads) + in_warp) * kApart + warp % kApart);
}

template <class C>
FUSEJIT_DEVICE void staged_rows(const Arguments& args) {
  static_assert(C::kStaged && C::kThreads <= kWarp);
  const i64 share = C::kInterleaved ? args.team.slice_length : kRowsInBlock<C>;
  const Row<C> first = trailing_row<C>(args, arch::block_index() * share);
  const int rows = static_cast<int>(lesser(args.rows - first.number, share));
  const Images<C, C::kTensors & kFullSizeRoles & ~kShrunk<C> & ~role_set(Role::y)> images{args, first, rows};

  if (starts_early(args)) images.for_each([](const auto& image) { image.prefetch(); });
  prefetch_ahead<C>(args);
  enter_stream_order(args);
  images.for_each([](const auto& image) { image.fill(); });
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
    images.for_each([&](const auto& image) { image.point(row, rows_before, index - rows_before); });

    Place<C> places[C::kPacks];
#pragma unroll
    for (int k = 0; k < C::kPacks; ++k) {
      const int left = C::kWidth / C::kThreads - k * C::kPack;
      const int count = thread < C::kWidth % C::kThreads ? lesser(left + 1, C::kPack) : lesser(left, C::kPack);
      places[k] = {row, k * C::kPack * C::kThreads + thread, C::kInterleaved && index >= rows ? 0 : count, false};
    }
    compute_row<C>(args, places, thread, index < rows && thread == 0);
  }
  arch::block_barrier();
  images.for_each([](const auto& image) { image.drain(); });
}

}  // namespace fusejit::kernels
