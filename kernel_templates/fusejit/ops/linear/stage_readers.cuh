// How a lane reads its piece of each quad, of one column of a tile, from a stage.
#pragma once

#include <fusejit/arch/tensor_cores.cuh>
#include <fusejit/ops/linear/panels.cuh>

namespace fusejit::kernels::linear {

// From a weight of [N, K].
template <class C>
class OwnPieces {
 public:
  FUSEJIT_DEVICE OwnPieces(int column, int piece)
      : first_(kept(offset_of_slice<C>() + offset_in_slice<C>(column, piece))),
        pieces_in_last_(kIsRagged ? kept(C::kWidth % C::kChunk / kInPiece<T> - warp_index() * C::kPieces - piece) : 0) {
  }

  [[nodiscard]] FUSEJIT_DEVICE Piece<Element<C>> read(char* stage, int chunk, int tile, int quad) const {
    if (kIsRagged && chunk == C::kChunks - 1 && 4 * quad >= pieces_in_last_) return {};
    const int fixed = offset_in_slice<C>(tile * kTileColumns, 4 * quad);
    return object_at<Piece<T>>(C::kCopyEngine ? stage + first_ + fixed : offset_by<C::kPieces>(stage, first_, fixed));
  }

 private:
  using T = Element<C>;

  static constexpr bool kIsRagged = C::kCopyEngine && C::kWidth % C::kChunk != 0;

  int first_;
  int pieces_in_last_;  // from the lane's first on, that the copy engine fills
};

// From a weight of [K, N], where lane 4g + t wants piece t of column g.
template <class C>
class TransposedMatrices {
 public:
  FUSEJIT_DEVICE TransposedMatrices(int /*column*/, int /*piece*/) {}

  [[nodiscard]] FUSEJIT_DEVICE Piece<Element<C>> read(char* stage, int /*chunk*/, int tile, int quad) const {
    char* const line = offset_by<kLinePieces<C>>(stage, first_, offset_in_slice<C>(quad * kWarp, tile));
    return arch::same_bits<Piece<Element<C>>>(arch::load_matrices<true>(line));
  }

 private:
  int first_ = kept(offset_of_slice<C>() + offset_in_slice<C>(lane_index(), 0));
};

// From a weight of [K, N], value by value.
template <class C>
class TransposedValues {
 public:
  FUSEJIT_DEVICE TransposedValues(int column, int piece)
      : first_(kept(offset_of_slice<C>() + offset_of(piece * kN, column))) {}

  [[nodiscard]] FUSEJIT_DEVICE Piece<Element<C>> read(char* stage, int /*chunk*/, int tile, int quad) const {
    const int own = first_ ^ offset_of(0, tile * kTileColumns);
    Piece<T> piece{};
#pragma unroll
    for (int i = 0; i < kN; ++i) {
      const u32 bits = object_at<Bits<kSize>>(offset_by<kLinePieces<C>>(stage, own, offset_of(4 * quad * kN + i, 0)));
      piece.words[i * kSize / 4] |= bits << i * kSize % 4 * 8;
    }
    return piece;
  }

 private:
  using T = Element<C>;

  static constexpr int kN = kInPiece<T>;
  static constexpr int kSize = sizeof(T);

  FUSEJIT_DEVICE static int offset_of(int k, int column) {
    return offset_in_slice<C>(static_cast<int>(exchanged_line<C>(k)), column / kN) + column % kN * kSize;
  }

  int first_;
};

}  // namespace fusejit::kernels::linear
