// How lane 4g + t reads the columns 2g and 2g + 1 of a tile of 16, from a stage of codes. Of each it gets the codes
// that meet piece t of a quad of x.
#pragma once

#include <fusejit/ops/linear/stage_readers.cuh>

namespace fusejit::kernels::linear {

template <class C>
using QuadCodes = Array<Pack<u8, weight_bytes<C>(8)>, 2>;  // by column

template <class C>
using TwoQuads = Array<QuadCodes<C>, 2>;

template <class C>
FUSEJIT_DEVICE char* in_stage(char* stage, int own, int fixed) {
  return C::kCopyEngine ? stage + own + fixed : offset_by<kLinePieces<C>>(stage, own, fixed);
}

// From 8-bit codes of [N, K].
template <class C>
class ByteCodes {
 public:
  [[nodiscard]] FUSEJIT_DEVICE TwoQuads<C> read(char* stage, int chunk, int tile, int first_quad) const {
    const auto at = [&](int quad, int side) {
      if (kHasStaleEnd && chunk == C::kChunks - 1 && 32 * quad >= values_in_last_) return Pack<u8, 8>{};
      const int fixed = offset_in_slice<C>(tile * kNarrowTileColumns + side, 2 * quad);
      return object_at<Pack<u8, 8>>(in_stage<C>(stage, first_, fixed));
    };
    return {{{at(first_quad, 0), at(first_quad, 1)}, {at(first_quad + 1, 0), at(first_quad + 1, 1)}}};
  }

 private:
  // x is zero past the end of a row, which undoes any stale code but NaN and infinity.
  static constexpr bool kHasStaleEnd =
      C::kCopyEngine && C::kWidth % kSliceValues<C> != 0 && !Same<typename C::Code, int8>;

  int first_ = kept(offset_of_slice<C>() + offset_in_slice<C>(lane_index() / 4 * 2, lane_index() % 4 / 2) +
                    lane_index() % 2 * 8);
  // From the lane's first on.
  int values_in_last_ =
      kHasStaleEnd ? kept(C::kWidth % C::kChunk - warp_index() * kSliceValues<C> - lane_index() % 4 * 8) : 0;
};

// From fp4 codes, where a quad of eight columns is a matrix.
template <class C>
class Fp4Codes {
 public:
  [[nodiscard]] FUSEJIT_DEVICE TwoQuads<C> read(char* stage, int /*chunk*/, int tile, int first_quad) const {
    const int fixed = offset_in_slice<C>(tile * kNarrowTileColumns, first_quad);
    return arch::same_bits<TwoQuads<C>>(arch::load_matrices<false>(in_stage<C>(stage, first_, fixed)));
  }

 private:
  int first_ =
      kept(offset_of_slice<C>() + offset_in_slice<C>(lane_index() % 8 * 2 + lane_index() / 8 % 2, lane_index() / 16));
};

// From 8-bit codes of [K, N]. Two adjacent columns are loaded as one of 16 bits, and then parted.
template <class C>
class TransposedCodes {
 public:
  [[nodiscard]] FUSEJIT_DEVICE TwoQuads<C> read(char* stage, int chunk, int tile, int first_quad) const {
    const auto at = [&](int quad) {
      const Piece<Element<C>> both = pairs_.read(stage, chunk, tile, quad);
      const auto column = [&](u32 bytes) {
        return Pack<u8, 8>{{arch::pick_bytes(both.words[0], both.words[1], bytes),
                            arch::pick_bytes(both.words[2], both.words[3], bytes)}};
      };
      return QuadCodes<C>{column(0x6420), column(0x7531)};
    };
    return {at(first_quad), at(first_quad + 1)};
  }

 private:
  TransposedMatrices<C> pairs_{0, 0};
};

template <class C>
using CodeReader =
    Choose<C::kTransposed, TransposedCodes<C>, Choose<Same<typename C::Code, fp4_e2m1>, Fp4Codes<C>, ByteCodes<C>>>;

}  // namespace fusejit::kernels::linear
