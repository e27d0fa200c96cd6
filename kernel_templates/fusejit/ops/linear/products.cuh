// A warp's product of its slice of x with its slice of a stage. Each kind gives:
//
//   take(place, visit)        readies the chunk of x that is held there
//   add(stage, chunk, tile)   adds to the sums of the stage's tiles, the first of which is `tile` of the group
//   kKeepsRows                whether add() does without the rows in shared memory
//
// A lane takes one piece of each quad, of one column of a tile. The tensor cores expect another order of k, but any
// will do that both operands share.
#pragma once

#include <fusejit/ops/linear/held_rows.cuh>
#include <fusejit/ops/linear/stage_readers.cuh>

namespace fusejit::kernels::linear {

// The sums go by tile, row, warp and column. The first chunk sets them, unless experts are summed. A row has room for
// an odd number of warps, which puts adjacent rows in different banks.
template <class C>
inline constexpr int kSumsRowBytes = (C::kWarps | 1) * kTileColumns * sizeof(float);

template <class C>
FUSEJIT_DEVICE int offset_of_sums(const LinearArguments& args, int tile, int warp, int row) {
  return args.sums_offset + ((tile << args.rows_log2) + row) * kSumsRowBytes<C> +
         warp * kTileColumns * int{sizeof(float)};
}

// Those of two adjacent columns.
struct alignas(8) SumPair {
  Array<float, 2> values;
};

FUSEJIT_DEVICE float* floats_at(int offset) { return reinterpret_cast<float*>(arch::shared_memory() + offset); }

// Experts' sums start from zero, since a row may be in no visit. A warp clears its own.
template <class C>
FUSEJIT_DEVICE void clear_sums(const LinearArguments& args, int panels) {
  const int rows_in_tiles = panels * (C::kColumns / kTileColumns) << args.rows_log2;
  for (int row = lane_index() / kTileColumns; row < rows_in_tiles; row += kWarp / kTileColumns) {
    floats_at(offset_of_sums<C>(args, 0, warp_index(), row))[lane_index() % kTileColumns] = 0;
  }
  arch::warp_barrier();
}

// How a row takes part in a visit whose expert is summed.
struct Stake {
  bool exists = false;
  float weight = 0;
};

template <class C>
FUSEJIT_DEVICE Stake stake_of(const LinearArguments& args, int visit, int row) {
  const Visits<C>& visits = Visits<C>::in(args);
  const u8 slot = visits.slot_in_visit[visit][row];
  return slot == kNoSlot ? Stake{} : Stake{true, visits.weight_of_pair[row * C::kChoices + slot]};
}

template <class C>
class TensorCoreProduct {
 public:
  static constexpr bool kKeepsRows = true;

  FUSEJIT_DEVICE TensorCoreProduct(const LinearArguments& args, const Work<C>& work, const HeldRows<C>& held)
      : args_(args),
        held_(held),
        rows_left_(kept(work.rows - lane_index() / 4)),
        all_bits_(kept(-1)),
        first_piece_(kept(offset_among_slices<C>(lane_index() / 4, lane_index() % 4))),
        first_sums_(
            kept(offset_of_sums<C>(args, 0, warp_index(), lane_index() / 4) + lane_index() % 4 * int{sizeof(SumPair)})),
        tile_bytes_(kept(kSumsRowBytes<C> << args.rows_log2)) {}

  FUSEJIT_DEVICE void take(int place, [[maybe_unused]] int visit) {
    char* const slices = held_.slices_at(place);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if constexpr (SumsExperts<C>) stakes_[half] = stake_of<C>(args_, visit, 8 * half + lane_index() / 4);
      if (!takes_part(half)) continue;
#pragma unroll
      for (int quad = 0; quad < kQuads; ++quad) {
        const Piece<T> piece = object_at<Piece<T>>(
            offset_by<C::kPieces>(slices, first_piece_, offset_among_slices<C>(8 * half, 4 * quad)));
        // The products need the words in other registers. Without an operation here, each would move them anew.
#pragma unroll
        for (int i = 0; i < 4; ++i) x_[2 * quad + i / 2][i % 2 * 2 + half] = piece.words[i] & all_bits_;
      }
    }
  }

  FUSEJIT_DEVICE void add(char* stage, int chunk, int first_tile) const {
    Array<Array<SumPair, 2>, kTiles> sums{};
    const auto for_own_sums = [&](bool wanted, const auto& visit) {
#pragma unroll
      for (int i = 0; i < 2 * kTiles; ++i) {
        char* const pair = arch::shared_memory() + (first_sums_ + (first_tile + i / 2) * tile_bytes_);
        if (wanted && takes_part(i % 2)) {
          visit(sums[i / 2][i % 2], object_at<SumPair>(pair + i % 2 * 8 * kSumsRowBytes<C>));
        }
      }
    };
    for_own_sums(SumsExperts<C> || chunk != 0, [](SumPair& own, const SumPair& stored) { own = stored; });
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      // Short chains of products wait less for each other, and keep the tensor cores' truncation from adding up.
      Array<Array<float, 4>, kChains> chains{};
#pragma unroll
      for (int quad = 0; quad < kQuads; ++quad) {
        const Piece<T> weights = pieces_.read(stage, chunk, tile, quad);
        arch::multiply_add<T>(chains[quad % kChains].items, x_[2 * quad], weights.words[0], weights.words[1]);
        arch::multiply_add<T>(chains[quad % kChains].items, x_[2 * quad + 1], weights.words[2], weights.words[3]);
      }
#pragma unroll
      for (int i = 0; i < 4 * kChains; ++i) {
        float& sum = sums[tile][i % 4 / 2].values[i % 2];
        sum = SumsExperts<C> ? fma(stakes_[i % 4 / 2].weight, chains[i / 4][i % 4], sum) : sum + chains[i / 4][i % 4];
      }
    }
    for_own_sums(true, [](const SumPair& own, SumPair& stored) { stored = own; });
  }

 private:
  using T = Element<C>;

  static constexpr int kQuads = C::kPieces / 4;
  static constexpr int kTiles = C::kColumns / kTileColumns;
  static constexpr int kChains = (kQuads + 1) / 2;

  // Of the lane's row in the first or the second eight.
  [[nodiscard]] FUSEJIT_DEVICE bool takes_part(int half) const {
    return SumsExperts<C> ? stakes_[half].exists : 8 * half < rows_left_;
  }

  const LinearArguments& args_;
  const HeldRows<C>& held_;
  Choose<C::kTransposed, TransposedMatrices<C>, OwnPieces<C>> pieces_{lane_index() / 4, lane_index() % 4};
  int rows_left_;  // from the lane's first on
  u32 all_bits_;
  int first_piece_;  // these two are the lane's offsets
  int first_sums_;
  int tile_bytes_;
  Array<Array<u32, 4>, 2 * kQuads> x_{};
  Array<Stake, 2> stakes_{};
};

// For the types that the target's tensor cores lack.
template <class C>
class PlainProduct {
 public:
  static constexpr bool kKeepsRows = false;

  FUSEJIT_DEVICE PlainProduct(const LinearArguments& args, const Work<C>& work, const HeldRows<C>& held)
      : args_(args), held_(held), rows_(work.rows) {}

  FUSEJIT_DEVICE void take(int place, int visit) {
    slices_ = held_.slices_at(place);
    visit_ = visit;
  }

  FUSEJIT_DEVICE void add(char* stage, int chunk, int first_tile) const {
    const int own = own_piece();
#pragma unroll 1
    for (int tile = 0; tile < C::kColumns / kTileColumns; ++tile) {
      const Weights weights = weights_of(stage, chunk, tile);
#pragma unroll 1
      for (int first_row = 0; first_row < rows_; first_row += 4) {
        // The four lanes of a column each end with the sum of another row.
        Stake stake{first_row + own < rows_};
        if constexpr (SumsExperts<C>) stake = stake_of<C>(args_, visit_, first_row + own);
        float* const sum =
            floats_at(offset_of_sums<C>(args_, first_tile + tile, warp_index(), first_row + own)) + own_column();
        const float before = stake.exists && (SumsExperts<C> || chunk != 0) ? *sum : 0;
        const Array<float, 4> dots =
            first_row + 1 == rows_ ? dots_of<1>(weights, first_row) : dots_of<4>(weights, first_row);
        const auto fold = [&](float low, float high, int mask) {
          return ((own & mask) != 0 ? high : low) + from_partner((own & mask) != 0 ? low : high, 2 * mask);
        };
        const float low = fold(dots[0], dots[1], 1);
        const float total = fold(low, fold(dots[2], dots[3], 1), 2);
        if (stake.exists) *sum = SumsExperts<C> ? fma(stake.weight, total, before) : before + total;
      }
    }
  }

 private:
  using T = Element<C>;
  static constexpr int kN = kInPiece<T>;
  using Weights = Array<Array<float, kN>, C::kPieces / 4>;

  // Shared memory serves a piece twice as fast where pairs of adjacent lanes ask for the same.
  FUSEJIT_DEVICE static int own_column() { return lane_index() / 8 * 2 + lane_index() % 2; }
  FUSEJIT_DEVICE static int own_piece() { return lane_index() / 2 % 4; }

  [[nodiscard]] FUSEJIT_DEVICE Weights weights_of(char* stage, int chunk, int tile) const {
    Weights weights;
#pragma unroll
    for (int quad = 0; quad < C::kPieces / 4; ++quad) {
      const Piece<T> piece = pieces_.read(stage, chunk, tile, quad);
#pragma unroll
      for (int i = 0; i < kN; ++i) weights[quad][i] = element(piece, i);
    }
    return weights;
  }

  // Rows that the block lacks repeat its last.
  template <int Rows>
  [[nodiscard]] FUSEJIT_DEVICE Array<float, 4> dots_of(const Weights& weights, int first_row) const {
    Array<float, 4> dots{};
#pragma unroll
    for (int quad = 0; quad < C::kPieces / 4; ++quad) {
#pragma unroll
      for (int row = 0; row < Rows; ++row) {
        const int own = offset_among_slices<C>(lesser(first_row + row, rows_ - 1), own_piece());
        const Piece<T> x =
            object_at<Piece<T>>(offset_by<C::kPieces>(slices_, own, offset_among_slices<C>(0, 4 * quad)));
#pragma unroll
        for (int i = 0; i < kN; ++i) dots[row] = fma(element(x, i), weights[quad][i], dots[row]);
      }
      if (quad % 2 == 1) arch::warp_barrier();  // keeps the loads from needing all their registers at once
    }
    return dots;
  }

  const LinearArguments& args_;
  const HeldRows<C>& held_;
  Choose<C::kTransposed, TransposedValues<C>, OwnPieces<C>> pieces_{own_column(), own_piece()};
  int rows_;
  int visit_ = 0;
  char* slices_ = nullptr;
};

}  // namespace fusejit::kernels::linear
