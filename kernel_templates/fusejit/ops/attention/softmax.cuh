// One warp's share of a unit: a softmax in one pass over its tiles, whose sums shrink whenever the peak rises.
#pragma once

#include <fusejit/ops/attention/key_walk.cuh>
#include <fusejit/ops/attention/products.cuh>

namespace fusejit::kernels::attention {

// What a warp leaves in its buffers. The padding keeps the lanes' stores in different banks.
template <class C>
struct alignas(16) WarpResult {
  Array<float, C::kRows> peaks;
  Array<float, C::kRows> totals;
  Array<Array<float, C::kPadded + 4>, C::kRows> values;
};

template <class C>
class WarpSoftmax {
 public:
  FUSEJIT_DEVICE WarpSoftmax(const AttentionArguments& args, const Unit<C>& unit)
      : args_(args), walk_(args, unit), buffers_(args), scale_(args.softmax_scale) {
    if constexpr (C::kHasKeyScale) scale_ *= float_at(load_one<f32>(args.k_scale, 0));
#pragma unroll
    for (int own = 0; own < kOwnRows<C>; ++own) {
      const QueryRow row = unit.row_at(args, Scores<C>::row_of(own));
      peaks_[own] = minus_infinity();
      ends_[own] = walk_.end_for(row);
      if constexpr (C::kHasMask) masks_[own] = unit.mask_of(args, row);
    }
  }

  // The whole block calls this together, once the copy of its queries is in flight.
  FUSEJIT_DEVICE void run() {
    KeyTile tile = walk_.next();
    KeyTile upcoming{};
    if constexpr (!C::kHasMask) upcoming = walk_.next();
    u32 present = start_copy(kKeyCache, tile);
    start_copy(kValueCache, tile);
    if constexpr (C::kHasMask) upcoming = walk_.next();  // which may have to scan the rest of the mask
    arch::wait_for_groups_but<2>();
    arch::block_barrier();
    while (!walk_.is_past(tile)) {
      const KeyTile later = walk_.next();  // so early that no copy waits for the table
      if (args_.release_successor && walk_.is_past(upcoming)) arch::release_successor();
      Scores<C> biases = biases_of(tile, present);
      Scores<C> weights = multiply_keys<C>(buffers_.wait_for(kKeyCache));
      const u32 upcoming_present = start_copy(kKeyCache, upcoming);
      weigh(weights, biases);
      char* const values = buffers_.wait_for(kValueCache);
      if constexpr (C::kHasLengths || C::kHasMask) guard_values(biases, present, values);
      add_values<C>(weights, values, sums_);
      start_copy(kValueCache, upcoming);
      tile = upcoming;
      upcoming = later;
      present = upcoming_present;
    }
    if (args_.release_successor) arch::release_successor();
    leave_result();
  }

 private:
  // Returns a bit for each of the tile's keys that is read.
  FUSEJIT_DEVICE u32 start_copy(int cache, const KeyTile& tile) {
    if (walk_.is_past(tile)) {
      arch::end_copy_group();
      return 0;
    }
    const i64 offset = walk_.offset_in(args_.caches[cache], tile);
    buffers_.start_copy(cache, offset);
    return arch::ballot(offset >= 0);
  }

  // What to add to each score: -inf where the key does not count for the row.
  [[nodiscard]] FUSEJIT_DEVICE Scores<C> biases_of(const KeyTile& tile, u32 present) const {
    using Mask = typename C::Mask;
    Scores<C> biases;
    if (C::kHasMask && tile.masked) {
      biases.for_each([&](float& bias, int in_tile, int own, int /*slot*/) {
        const char* const from =
            masks_[own] + lesser<u32>(tile.first + in_tile, args_.keys - 1) * args_.mask.strides[3];
        bias = bias_of<Mask>(read_word<sizeof(Mask), Reading::in_order>(from));
      });
    }
    biases.for_each([&](float& bias, int in_tile, int own, int /*slot*/) {
      const int key = tile.first + in_tile;
      const bool seen =
          (present >> in_tile & 1U) != 0 && key < ends_[own] && (!C::kHasWindow || key >= ends_[own] - args_.window);
      bias = seen ? bias : minus_infinity();
    });
    return biases;
  }

  // Turns products into weights, relative to the new peaks.
  FUSEJIT_DEVICE void weigh(Scores<C>& scores, Scores<C>& biases) {
    Array<float, kOwnRows<C>> shrinking = peaks_;
    scores.for_each([&](float& score, auto... /*place*/) { score *= scale_; });
    if (args_.softcap != 0) {
      scores.for_each([&](float& score, auto... /*place*/) { score = args_.softcap * tanh(score); });
    }
    scores.for_each([&](float& score, int /*key*/, int own, int slot) {
      const float bias = biases.at(slot, own);
      score = bias == minus_infinity() ? bias : score + bias;
      peaks_[own] = fmax(peaks_[own], score);
    });
#pragma unroll
    for (int own = 0; own < kOwnRows<C>; ++own) {
#pragma unroll
      for (int mask = 4; mask < kWarp; mask *= 2) peaks_[own] = fmax(peaks_[own], from_partner(peaks_[own], mask));
      shrinking[own] = weight_of(shrinking[own], peaks_[own]);
      totals_[own] *= shrinking[own];
    }
    scores.for_each([&](float& score, int /*key*/, int own, int /*slot*/) {
      score = weight_of(score, peaks_[own]);
      totals_[own] += score;
    });
    sums_.for_each([&](float& sum, int /*column*/, int own, int /*slot*/) { sum *= shrinking[own]; });
  }

  FUSEJIT_DEVICE void guard_values(Scores<C>& biases, u32 present, char* values) {
    bool reads_dead_key = false;
    biases.for_each([&](float& bias, int key, int /*own*/, int /*slot*/) {
      bias = bias == minus_infinity() ? 0 : 1;
      reads_dead_key |= bias == 0 && (present >> key & 1U) != 0;
    });
    if (arch::ballot(reads_dead_key) != 0) confine_non_finite<C>(biases, values, sums_);
  }

  FUSEJIT_DEVICE void leave_result() {
    static_assert(sizeof(WarpResult<C>) <= C::kWarpBytes);
    auto& result = object_at<WarpResult<C>>(buffers_of<C>(args_, warp_index()));
    arch::warp_barrier();
#pragma unroll
    for (int own = 0; own < kOwnRows<C>; ++own) {
#pragma unroll
      for (int mask = 4; mask < kWarp; mask *= 2) totals_[own] += from_partner(totals_[own], mask);
      if (lane_index() >= 4) continue;
      result.peaks[Scores<C>::row_of(own)] = peaks_[own];
      result.totals[Scores<C>::row_of(own)] = totals_[own];
    }
    sums_.for_each(
        [&](float& sum, int column, int own, int /*slot*/) { result.values[Scores<C>::row_of(own)][column] = sum; });
  }

  const AttentionArguments& args_;
  KeyWalk<C, Reading::in_order> walk_;
  TileBuffers<C> buffers_;
  float scale_;
  Array<int, kOwnRows<C>> ends_;
  Array<const char*, kOwnRows<C>> masks_{};
  Array<float, kOwnRows<C>> peaks_;
  Array<float, kOwnRows<C>> totals_{};  // over the lane's own keys
  ValueSums<C> sums_;
};

}  // namespace fusejit::kernels::attention
