// Attention's operands in shared memory: the unit's queries, and each warp's tile of keys and tile of values. A head
// is padded with zeros to a line of kPadded values.
#pragma once

#include <fusejit/access/codes.cuh>
#include <fusejit/ops/attention/units.cuh>

namespace fusejit::kernels::attention {

enum : u8 { kKeyCache, kValueCache };

template <class C>
inline constexpr int kLinePieces = C::kPadded / kInPiece<Element<C>>;

template <class C>
FUSEJIT_DEVICE char* piece_in(char* lines, int line, int piece) {
  return lines + swizzled<kLinePieces<C>>(line, piece);
}

// For a line and a piece that are each the sum of the lane's own part and a constant. See offset_by().
template <class C>
FUSEJIT_DEVICE char* piece_in(char* lines, int line, int piece, int more_lines, int more_pieces) {
  constexpr int kPieces = kLinePieces<C>;
  return offset_by<kPieces>(lines, swizzled<kPieces>(line, piece), swizzled<kPieces>(more_lines, more_pieces));
}

FUSEJIT_DEVICE char* held_queries() { return arch::shared_memory() + kQueriesOffset; }

template <class C>
FUSEJIT_DEVICE char* buffers_of(const AttentionArguments& args, int warp) {
  return arch::shared_memory() + args.buffers_offset + warp * C::kWarpBytes;
}

template <class C>
FUSEJIT_DEVICE void copy_queries(const AttentionArguments& args, const Unit<C>& unit) {
  using T = Element<C>;
  constexpr u32 kPieces = kLinePieces<C>;
#pragma unroll 1
  for (u32 i = arch::thread_index(); i < C::kRows * kPieces; i += arch::block_threads()) {
    const auto row = static_cast<int>(i / kPieces);
    const auto piece = static_cast<int>(i % kPieces);
    const int count = C::kWidth - piece * kInPiece<T>;
    const char* const from = unit.start_of(args.x, unit.row_at(args, row)) + piece * kPieceBytes;
    char* const to = piece_in<C>(held_queries(), row, piece);
    if constexpr (C::kAligned && arch::kCopiesInBackground) {
      arch::copy_or_clear<false>(to, from, count > 0);
    } else {
      object_at<Piece<T>>(to) = load_first<C, T, kInPiece<T>>(from, count);
    }
  }
  arch::end_copy_group();
}

// A warp's two tiles. The copy into one is in flight while the warp works on the other.
template <class C>
class TileBuffers {
 public:
  FUSEJIT_DEVICE explicit TileBuffers(const AttentionArguments& args)
      : args_(args), begin_(buffers_of<C>(args, warp_index())) {}

  // `offset` is that of the key with the lane's number. A negative one gives zeros.
  FUSEJIT_DEVICE void start_copy(int cache, i64 offset) const {
    // Copies that pass through registers take only a few keys at once.
    constexpr int kAtOnce =
        !C::kAligned ? 2 : (arch::kCopiesInBackground ? C::kKeys : greater(kWarp / next_power_of_two(kPieces), 4));
    arch::warp_barrier();
#pragma unroll 1
    for (int first = 0; first < C::kKeys; first += kAtOnce) {
      const auto line_at = [&](int key) {
        const i64 row = from_lane(offset, key);
        return Line{args_.caches[cache].begin + row, C::kWidth, row >= 0};
      };
      copy_lines<C, Cached, kAtOnce, C::kPadded>(first, line_at, landing(cache), [](int key, int piece) {
        return kWidens ? (key * kPieces + piece) * kPieceBytes : swizzled<kPieces>(key, piece);
      });
    }
    arch::end_copy_group();
  }

  // Waits for the older of the two copies, and returns its tile in the op's dtype.
  [[nodiscard]] FUSEJIT_DEVICE char* wait_for(int cache) const {
    arch::wait_for_groups_but<1>();
    arch::warp_barrier();
    if constexpr (!kWidens) {
      return landing(cache);
    } else {
      char* const wide = landing(2);
      constexpr int kN = kInPiece<T>;
#pragma unroll 4
      for (int first = lane_index() * kN; first < C::kKeys * C::kPadded; first += kWarp * kN) {
        const auto codes = object_at<Pack<Cached, kN>>(landing(cache) + first);
        Piece<T> piece;
        Array<float, kN> values;
#pragma unroll
        for (int i = 0; i < kN; i += 2) {
          const Pack<f16, 2> pair = widened_fp8<Cached>(codes.words[i / 4], i % 4 / 2);
          piece.words[i / 2] = pair.words[0];
          values[i] = element(pair, 0);
          values[i + 1] = element(pair, 1);
        }
        if constexpr (!Same<T, f16>) piece = narrow<T, kN>(values.items);
        object_at<Piece<T>>(piece_in<C>(wide, first / C::kPadded, first % C::kPadded / kN)) = piece;
      }
      arch::warp_barrier();
      return wide;
    }
  }

 private:
  using T = Element<C>;
  using Cached = typename C::Cached;

  // Codes land in order, and a third buffer takes each tile's values in turn.
  static constexpr bool kWidens = !Same<Cached, T>;
  static constexpr int kPieces = C::kPadded / kInPiece<Cached>;

  [[nodiscard]] FUSEJIT_DEVICE char* landing(int cache) const {
    return begin_ + cache * C::kKeys * kPieces * kPieceBytes;
  }

  const AttentionArguments& args_;
  char* begin_;
};

}  // namespace fusejit::kernels::attention
