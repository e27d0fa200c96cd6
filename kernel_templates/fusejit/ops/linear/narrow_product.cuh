// The product of products.cuh for weights that are codes. A *step* is a quad of x, 32 values, of which a lane takes 8.
//
// The codes are the tensor cores' first operand, 16 columns at once, and x the second, so that up to 8 rows cost half
// as much as 16. A lane's sums are then those of the columns that it widens, and it applies their scales in f32, where
// they are exact. Only a group of 16 is shorter than a step. That is NVFP4's, whose code times scale fits in 16 bits.
#pragma once

#include <fusejit/ops/linear/code_readers.cuh>
#include <fusejit/ops/linear/products.cuh>
#include <fusejit/ops/linear/weight_scales.cuh>

namespace fusejit::kernels::linear {

template <class C>
class NarrowProduct {
 public:
  static constexpr bool kKeepsRows = false;

  FUSEJIT_DEVICE NarrowProduct(const LinearArguments& args, const Work<C>& work, const HeldRows<C>& held)
      : args_(args),
        held_(held),
        has_16_rows_(work.rows > 8),
        rows_left_(kept(work.rows - own_row(0))),
        first_sums_(kept(offset_of_sums<C>(args, own_column(0) / kTileColumns, warp_index(), own_row(0)) +
                         own_column(0) % kTileColumns * int{sizeof(float)})),
        tile_bytes_(kept(kSumsRowBytes<C> << args.rows_log2)) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = lesser(8 * half + lane_index() / 4, work.rows - 1);
      first_x_[half] = kept(offset_among_slices<C>(row, lane_index() % 4));
    }
  }

  FUSEJIT_DEVICE void take(int place, [[maybe_unused]] int visit) {
    slices_ = held_.slices_at(place);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if constexpr (SumsExperts<C>) stakes_[i] = stake_of<C>(args_, visit, own_row(i));
    }
  }

  FUSEJIT_DEVICE void add(char* stage, int chunk, int first_tile) const {
    if (kHasIdleWarps && chunk == idle_chunk_) return;
#pragma unroll
    for (int number = 0; number < C::kColumns / kNarrowTileColumns; ++number) {
      const Tile tile{stage, chunk, number, {stage, Words::kWarps == 1 ? thread_ % kWarp : thread_, number}};
      char* const sums = arch::shared_memory() + (first_sums_ + (first_tile + 2 * number) * tile_bytes_);
      has_16_rows_ ? add_tile<2>(tile, sums) : add_tile<1>(tile, sums);
    }
  }

 private:
  using T = Element<C>;
  using Code = typename C::Code;
  using Words = ScaleWords<C>;
  using Four = Array<float, 4>;  // by column and row

  static constexpr int kSteps = C::kPieces / 4;
  static constexpr bool kHasIdleWarps = C::kChunks * C::kChunk - C::kWidth >= kSliceValues<C>;  // in the last chunk
  static constexpr bool kScalesCodes = C::kScaleGroup < 32;
  static constexpr bool kScalesChains = !kScalesCodes && Words::kInSlice > 1;
  // Short chains wait less for each other, and keep the tensor cores' truncation from adding up.
  static constexpr int kChainSteps = C::kScaleGroup == 32 ? 1 : 2;
  static constexpr int kStepsOfLane = Words::kInLane * greater(C::kScaleGroup / 32, 1);  // whose scales it has
  // The operands are too small by 2 to this power. A scale times all that fp4 codes lack would overflow.
  static constexpr int kDeficit = kScalesCodes ? 8 : (Same<Code, int8> ? kInt8Deficit<T> : 0);

  struct Tile {
    char* stage;
    int chunk;
    int number;  // in the stage
    TileScales<C> scales;
  };

  // Two steps.
  struct Turn {
    u32 first_step;
    TwoQuads<C> codes;
    Array<u32, 2> factors;
  };

  FUSEJIT_DEVICE static int own_row(int number) { return lane_index() % 4 * 2 + number % 2 + number / 2 * 8; }

  // From the lane that has a step's scale. NVRTC 13 miscompiles 32 * step / kScaleGroup / kInLane here.
  [[nodiscard]] FUSEJIT_DEVICE float from_holder(float value, u32 step) const {
    return from_lane(value, first_holder_ + step / kStepsOfLane);
  }

  // The factors of a lane's codes in a turn's two steps, for each of its columns.
  [[nodiscard]] FUSEJIT_DEVICE Array<u32, 2> code_factors(const Tile& tile, u32 turn) const {
    const float lift = arch::from_bits(u32{127 + kFp4Deficit<T> - kDeficit} << 23);
    const auto of_column = [&](const Array<float, Words::kInLane>& scales) {
      const auto pair_at = [&](int first) { return narrow_pair<T>(scales[first] * lift, scales[first + 1] * lift); };
      const u32 own = turn % 2 == 0 ? pair_at(0) : pair_at(Words::kInLane - 2);
      return arch::bits_of(from_holder(arch::from_bits(own), 2 * turn));
    };
    return {of_column(tile.scales.of_groups[0]), of_column(tile.scales.of_groups[1])};
  }

  // For each of the step's two products. `step` is 0 or 1.
  FUSEJIT_DEVICE static Array<Array<u32, 4>, 2> operands_of(const Turn& turn, int step) {
    Array<Array<u32, 4>, 2> operands;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const auto& codes = turn.codes[step][i % 2].words;
      if constexpr (Same<Code, fp4_e2m1>) {
        const u16 factor =
            kScalesCodes ? arch::same_bits<Array<u16, 2>>(turn.factors[i % 2])[step] : power_bits<T>(kFp4Deficit<T>);
        operands[i / 4][i % 4] = widened_fp4<T>(codes[0], i / 2, arch::pair_of(factor));
      } else {
        operands[i / 4][i % 4] = widened_bytes<T, Code>(codes[i / 4], i / 2 % 2);
      }
    }
    return operands;
  }

  // `Halves` is the number of eights of rows.
  template <int Halves>
  FUSEJIT_DEVICE void add_tile(const Tile& tile, char* first_sums) const {
    const auto for_own_rows = [&](bool wanted, const auto& visit) {
#pragma unroll
      for (int i = 0; i < 2 * Halves; ++i) {
        const int row = i % 2 + i / 2 * 8;
        const bool takes_part = SumsExperts<C> ? stakes_[i].exists : row < rows_left_;
        if (wanted && takes_part) visit(i, object_at<SumPair>(first_sums + row * kSumsRowBytes<C>));
      }
    };
    Array<Four, Halves> totals{};
    // All of a long slice at once, for 16 rows, would need more registers than a block of these warps has.
    [[maybe_unused]] constexpr int kTurnsAtOnce = Halves == 2 && kSteps > 4 ? 1 : kSteps / 2;
#pragma unroll kTurnsAtOnce
    for (u32 number = 0; number < u32{kSteps / 2}; ++number) {
      Turn turn{2 * number, codes_.read(tile.stage, tile.chunk, tile.number, 2 * number), {}};
      if constexpr (kScalesCodes) turn.factors = code_factors(tile, number);
#pragma unroll
      for (int step = 0; step < 2; step += kChainSteps) add_chain(tile, turn, step, totals);
    }
    Array<SumPair, 2 * Halves> sums{};
    for_own_rows(SumsExperts<C> || tile.chunk != 0, [&](int i, const SumPair& stored) { sums[i] = stored; });
#pragma unroll
    for (int i = 0; i < 4 * Halves; ++i) {
      const int row = i / 2;
      const float scale = kScalesCodes || kScalesChains ? 1 : tile.scales.of_groups[i % 2][0];
      const float factor = tile.scales.of_weight * (SumsExperts<C> ? stakes_[row].weight : 1);
      float& sum = sums[row].values[i % 2];
      sum = fma(totals[row / 2][i % 2 * 2 + row % 2] * (1 << kDeficit) * scale, factor, sum);
    }
    for_own_rows(true, [&](int i, SumPair& stored) { stored = sums[i]; });
  }

  template <int Halves>
  FUSEJIT_DEVICE void add_chain(const Tile& tile, const Turn& turn, int first, Array<Four, Halves>& totals) const {
    Array<Four, Halves> chains{};
#pragma unroll
    for (int step = first; step < first + kChainSteps; ++step) {
      const auto operands = operands_of(turn, step);
#pragma unroll
      for (int half = 0; half < Halves; ++half) {
        char* const piece = offset_by<C::kPieces>(slices_, first_x_[half], 4 * (turn.first_step + step) * kPieceBytes);
        const Piece<T> x = object_at<Piece<T>>(piece);
        arch::multiply_add<T>(chains[half].items, operands[0], x.words[0], x.words[1]);
        arch::multiply_add<T>(chains[half].items, operands[1], x.words[2], x.words[3]);
      }
    }
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const float own = tile.scales.of_groups[side][first % Words::kInLane];  // with several, a turn has them all
      const float scale = kScalesChains ? from_holder(own, turn.first_step + first) : 1;
#pragma unroll
      for (int row = 0; row < 2 * Halves; ++row) {
        float& total = totals[row / 2][2 * side + row % 2];
        total = fma(chains[row / 2][2 * side + row % 2], scale, total);
      }
    }
  }

  const LinearArguments& args_;
  const HeldRows<C>& held_;
  CodeReader<C> codes_;
  bool has_16_rows_;
  int rows_left_;   // from the lane's first on
  int first_sums_;  // these two are the lane's offsets
  Array<int, 2> first_x_;
  int tile_bytes_;
  int idle_chunk_ =
      kHasIdleWarps ? uniform(warp_index() * kSliceValues<C> >= C::kWidth % C::kChunk ? C::kChunks - 1 : -1) : -1;
  int thread_ = kept(arch::thread_index());
  int first_holder_ = kScalesCodes || kScalesChains ? kept(lane_index() & (kScalesCodes ? ~1 : ~3)) : 0;
  Array<Stake, 4> stakes_{};
  char* slices_ = nullptr;
};

}  // namespace fusejit::kernels::linear
