// A warp's two products for a tile: the scores, and the weighted sum of the values.
//
// Both results are made of blocks of 16 lines by kRowTile rows, where a line is a key or a column of the values. Lane
// 4g + t has, as element i of a block, line g + 8 * (i / 2) and row 2t + i % 2.
#pragma once

#include <fusejit/ops/attention/buffers.cuh>

namespace fusejit::kernels::attention {

template <class C, int Lines>
struct Blocks {
  static constexpr int kCount = (Lines + 15) / 16;
  static constexpr int kRowTiles = C::kRows / kRowTile;

  Array<Array<Array<float, 4>, kRowTiles>, kCount> blocks{};

  // `own` numbers the lane's rows.
  FUSEJIT_DEVICE static int row_of(int own) { return own / 2 * kRowTile + lane_index() % 4 * 2 + own % 2; }

  // Calls visit(value, line, own) for each of the lane's elements. `slot` numbers those of one row.
  FUSEJIT_DEVICE void for_each(const auto& visit) {
#pragma unroll
    for (int slot = 0; slot < 2 * kCount; ++slot) {
#pragma unroll
      for (int own = 0; own < 2 * kRowTiles; ++own) visit(at(slot, own), 8 * slot + lane_index() / 4, own, slot);
    }
  }

  FUSEJIT_DEVICE float& at(int slot, int own) { return blocks[slot / 2][own / 2][slot % 2 * 2 + own % 2]; }
};

template <class C>
using Scores = Blocks<C, C::kKeys>;
template <class C>
using ValueSums = Blocks<C, C::kWidth>;

template <class C>
inline constexpr int kOwnRows = 2 * C::kRows / kRowTile;

template <class C>
FUSEJIT_DEVICE Scores<C> multiply_keys(char* keys) {
  using T = Element<C>;
  const int lane = lane_index();
  Scores<C> scores;
  if constexpr (arch::TensorCoreType<T>) {
    Scores<C> odd;  // a second chain of products, so that each waits less
#pragma unroll
    for (int piece = 0; piece < kLinePieces<C>; piece += 4) {
#pragma unroll
      for (int block = 0; block < Scores<C>::kCount; ++block) {
        const Array<u32, 4> front =
            arch::load_matrices<false>(piece_in<C>(keys, lane % 16, lane / 16, 16 * block, piece));
        const Array<u32, 4> back =
            arch::load_matrices<false>(piece_in<C>(keys, lane % 16, lane / 16, 16 * block, piece + 2));
#pragma unroll
        for (int tile = 0; tile < Scores<C>::kRowTiles; ++tile) {
          const Array<u32, 4> queries =
              arch::load_matrices<false>(piece_in<C>(held_queries(), lane % 8, lane / 8, tile * kRowTile, piece));
          arch::multiply_add<T>(scores.blocks[block][tile].items, front, queries[0], queries[1]);
          arch::multiply_add<T>(odd.blocks[block][tile].items, back, queries[2], queries[3]);
        }
      }
    }
    scores.for_each([&](float& score, int /*key*/, int own, int slot) { score += odd.at(slot, own); });
  } else {
#pragma unroll 2
    for (int piece = 0; piece * kInPiece<T> < C::kWidth; ++piece) {
      scores.for_each([&](float& score, int key, int own, int /*slot*/) {
        const Piece<T> k = object_at<Piece<T>>(piece_in<C>(keys, key, piece));
        const Piece<T> q = object_at<Piece<T>>(piece_in<C>(held_queries(), Scores<C>::row_of(own), piece));
        float dot = 0;
#pragma unroll
        for (int i = 0; i < kInPiece<T>; ++i) dot = fma(element(k, i), element(q, i), dot);
        score += dot;
      });
    }
  }
  return scores;
}

// sum = fold(sum, weight, value), key by key.
template <class C>
FUSEJIT_DEVICE void fold_values(Scores<C>& weights, char* values, ValueSums<C>& sums, const auto& fold) {
  using T = Element<C>;
#pragma unroll
  for (int slot = 0; slot < C::kKeys / 8; ++slot) {
#pragma unroll 1
    for (int g = 0; g < 8; ++g) {
      Array<float, kOwnRows<C>> of_key;
#pragma unroll
      for (int own = 0; own < kOwnRows<C>; ++own) {
        of_key[own] = from_lane(weights.at(slot, own), 4 * g + lane_index() % 4);
      }
      sums.for_each([&](float& sum, int column, int own, int /*slot*/) {
        char* const piece = piece_in<C>(values, 8 * slot + g, column / kInPiece<T>);
        sum = fold(sum, of_key[own], shared_value<T>(piece + column % kInPiece<T> * sizeof(T)));
      });
    }
  }
}

template <class C>
FUSEJIT_DEVICE void add_values(Scores<C>& weights, char* values, ValueSums<C>& sums) {
  using T = Element<C>;
  if constexpr (arch::TensorCoreType<T>) {
    // A weight goes in as the sum of two 16-bit numbers, since one alone would miss the promised accuracy.
    const int lane = lane_index();
#pragma unroll
    for (int block = 0; block < Scores<C>::kCount; ++block) {
      Array<Array<u32, 4>, Scores<C>::kRowTiles> terms;
#pragma unroll
      for (int i = 0; i < 2 * Scores<C>::kRowTiles; ++i) {
        const float* const pair = weights.blocks[block][i / 2].items + i % 2 * 2;
        const Pack<T, 2> rounded = narrow<T, 2>(pair);
        terms[i / 2][i % 2] = arch::transposed(rounded.words[0]);
        terms[i / 2][2 + i % 2] =
            arch::transposed(narrow_pair<T>(pair[0] - element(rounded, 0), pair[1] - element(rounded, 1)));
      }
#pragma unroll
      for (int columns = 0; columns < ValueSums<C>::kCount; ++columns) {
        const Array<u32, 4> v = arch::load_matrices<true>(
            piece_in<C>(values, lane / 16 * 8 + lane % 8, lane / 8 % 2, 16 * block, 2 * columns));
#pragma unroll
        for (int tile = 0; tile < Scores<C>::kRowTiles; ++tile) {
          arch::multiply_add<T>(sums.blocks[columns][tile].items, v, terms[tile][0], terms[tile][1]);
          arch::multiply_add<T>(sums.blocks[columns][tile].items, v, terms[tile][2], terms[tile][3]);
        }
      }
    }
  } else {
    fold_values<C>(weights, values, sums, [](float sum, float weight, float value) { return fma(weight, value, sum); });
  }
}

// For a tile with keys that count for only some rows, where a weight of 0 times NaN would spoil the others. A value
// that is not finite gives NaN to the rows that `counts` marks, and is then replaced by 0.
template <class C>
FUSEJIT_DEVICE void confine_non_finite(Scores<C>& counts, char* values, ValueSums<C>& sums) {
  using T = Element<C>;
  const auto is_finite = [](float value) { return value * 0 == 0; };
  const auto for_own_pieces = [&](const auto& visit) {
#pragma unroll 2
    for (int i = lane_index(); i < C::kKeys * kLinePieces<C>; i += kWarp) {
      visit(object_at<Piece<T>>(values + i * kPieceBytes));
    }
  };
  float zero = 0;
  for_own_pieces([&](Piece<T> piece) {
#pragma unroll
    for (int i = 0; i < kInPiece<T>; ++i) zero = fma(element(piece, i), 0.0F, zero);
  });
  if (arch::ballot(zero != 0) == 0) return;

  fold_values<C>(counts, values, sums,
                 [](float sum, float marked, float value) { return marked != 0 ? fma(value, 0.0F, sum) : sum; });
  arch::warp_barrier();
  for_own_pieces([&](Piece<T>& piece) {
    Array<float, kInPiece<T>> kept;
#pragma unroll
    for (int i = 0; i < kInPiece<T>; ++i) kept[i] = is_finite(element(piece, i)) ? element(piece, i) : 0;
    piece = narrow<T, kInPiece<T>>(kept.items);
  });
  arch::warp_barrier();
}

}  // namespace fusejit::kernels::attention
