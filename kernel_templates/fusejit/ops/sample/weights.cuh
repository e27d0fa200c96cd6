// A row's settings, and its probabilities as whole numbers. Sums of those are exact, so no result depends on how a row
// is shared out or in which order atomics land.
#pragma once

#include <fusejit/ops/sample/logits.cuh>
#include <fusejit/ops/sample/team.cuh>

namespace fusejit::kernels::sample {

// The constructor starts the loads, and only the other functions wait for them.
class Settings {
 public:
  FUSEJIT_DEVICE Settings(const SampleArguments& args, const Team& team)
      : temperature_(arch::bits_of(args.temperature)),
        top_k_(args.top_k),
        top_p_(arch::bits_of(args.top_p)),
        min_p_(arch::bits_of(args.min_p)) {
    const auto read = [&](u32& word, const Matrix& matrix, int offset = 0) {
      if (matrix.begin != nullptr) arch::load<4>(&word, team.row_in(matrix) + offset);
    };
    read(uniform_, args.uniform);
    read(temperature_, args.row_temperature);
    read(top_k_, args.row_top_k);
    if (args.wide_top_k) read(top_k_high_, args.row_top_k, 4);
    read(top_p_, args.row_top_p);
    read(min_p_, args.row_min_p);
  }

  [[nodiscard]] FUSEJIT_DEVICE bool is_greedy() const { return !(arch::from_bits(temperature_) >= 0x1p-126F); }
  [[nodiscard]] FUSEJIT_DEVICE float temperature() const { return lesser(arch::from_bits(temperature_), 0x1p100F); }
  // 0 if it keeps all. A negative one reads as 2^31 or more.
  [[nodiscard]] FUSEJIT_DEVICE int top_k(u32 width) const {
    return top_k_high_ == 0 && top_k_ < width ? static_cast<int>(top_k_) : 0;
  }
  [[nodiscard]] FUSEJIT_DEVICE bool has_top_p() const { return arch::from_bits(top_p_) < 1; }
  [[nodiscard]] FUSEJIT_DEVICE float min_p() const { return arch::saturate(arch::from_bits(min_p_)); }

  // max(ceil(top_p * total), 1). A token stays if the heavier ones weigh less than this.
  [[nodiscard]] FUSEJIT_DEVICE u64 top_p_goal(u64 total) const {
    if (!has_top_p()) return total;
    const u64 share = as_fraction(top_p_);
    return greater<u64>(arch::multiply_high(share, total) + (share * total != 0 ? 1 : 0), 1);
  }

  // From 1 to `total`. The token is the first at which the running sum reaches this.
  [[nodiscard]] FUSEJIT_DEVICE u64 draw_goal(u64 total) const {
    return arch::multiply_high(as_fraction(uniform_), total) + 1;
  }

 private:
  // In units of 2^-64.
  FUSEJIT_DEVICE static u64 as_fraction(u32 bits) {
    const float share = arch::saturate(arch::from_bits(bits));
    return share < 1 ? static_cast<u64>(share * 0x1p64F) : ~u64{0};
  }

  u32 uniform_ = 0;
  u32 temperature_;
  u32 top_k_;
  u32 top_k_high_ = 0;  // the upper half of an int64
  u32 top_p_;
  u32 min_p_;
};

// weight = round(2^31 * exp((logit - peak) / temperature)), for a finite peak.
class Weights {
 public:
  FUSEJIT_DEVICE Weights(const Settings& settings, float peak)
      : peak_(peak),
        temperature_(settings.temperature()),
        scale_(static_cast<float>(kLog2E) * arch::reciprocal(temperature_)),
        lightest_(lesser(arch::nearest_whole(settings.min_p() * 0x1p31F), of(peak))) {}

  [[nodiscard]] FUSEJIT_DEVICE float peak() const { return peak_; }

  [[nodiscard]] FUSEJIT_DEVICE u32 of(float logit) const {
    return arch::nearest_whole(arch::power_of_two(fmaf(logit - peak_, scale_, 31)));
  }
  [[nodiscard]] FUSEJIT_DEVICE u32 after_min_p(u32 weight) const { return weight >= lightest_ ? weight : 0; }

  // Finite logits, below which every weight is 0, and every one that min-p leaves.
  [[nodiscard]] FUSEJIT_DEVICE float floor() const { return halved(33); }
  [[nodiscard]] FUSEJIT_DEVICE float floor_after_min_p() const { return halved(33 - arch::bit_width(lightest_)); }

 private:
  [[nodiscard]] FUSEJIT_DEVICE float halved(int times) const {
    const float depth = static_cast<float>(times) * static_cast<float>(1 / kLog2E) * temperature_;
    return greater(peak_ - depth, -0x1.fffffep127F);
  }

  float peak_;
  float temperature_;
  float scale_;
  u32 lightest_;  // that min-p keeps
};

FUSEJIT_DEVICE u64 weight_in_lane(u64 weight, int lane) {
  return arch::bits_of(from_lane(arch::from_bits(weight), lane));
}

// Over each aligned run of Lanes lanes.
template <int Lanes = kWarp>
FUSEJIT_DEVICE u64 weight_of_lanes(u64 weight) {
  return butterfly(weight, Lanes,
                   [](u64 own, int mask) { return own + arch::bits_of(from_partner(arch::from_bits(own), mask)); });
}

// The running sum of a weight from each of a warp's first Lanes lanes.
template <int Lanes = kWarp>
class RunningSum {
 public:
  FUSEJIT_DEVICE explicit RunningSum(u64 weight) : own_(weight), sum_(weight) {
#pragma unroll
    for (int distance = 1; distance < Lanes; distance *= 2) {
      const u64 below = weight_in_lane(sum_, greater(lane_index() - distance, 0));
      if (lane_index() >= distance) sum_ += below;
    }
  }

  [[nodiscard]] FUSEJIT_DEVICE u64 total() const { return weight_in_lane(sum_, Lanes - 1); }

  // The first lane at which the sum reaches `goal`, which is from 1 to the total. Takes the earlier lanes off `goal`.
  FUSEJIT_DEVICE int reach(u64& goal) const {
    const int lane = arch::trailing_zeros(arch::ballot(sum_ >= goal));
    goal -= weight_in_lane(sum_ - own_, lane);
    return lane;
  }

 private:
  u64 own_;
  u64 sum_;
};

}  // namespace fusejit::kernels::sample
