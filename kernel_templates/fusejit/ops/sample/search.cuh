// The least logit that top-k or top-p keeps, for any row. Each round makes a histogram of a range of the logits' steps,
// and narrows the range to the bin in which the count or the weight, summed from the peak down, reaches its goal.
#pragma once

#include <fusejit/ops/sample/weights.cuh>

namespace fusejit::kernels::sample {

template <class C>
class Search {
  using T = typename Logits<C>::T;
  static constexpr int kPack = Logits<C>::kPack;

 public:
  // Among the logits from `least` up. With a `top_k` of 0, it applies top-p.
  FUSEJIT_DEVICE Search(const Logits<C>& logits, Team& team, const Weights& weights, float least, int top_k)
      : logits_(logits),
        team_(team),
        weights_(weights),
        top_k_(top_k),
        top_(step_of<T>(weights.peak())),
        depth_(static_cast<u32>(top_) - step_of<T>(least)) {}

  FUSEJIT_DEVICE float run(const Settings& settings) {
    constexpr int kInLane = kBins / kWarp;
    const auto& bins = memory().bins;
    u64 goal = 0;
#pragma unroll 1
    do {
      shift_ = greater(arch::bit_width(depth_) - kBinBits, 0);
      fill_cells();
      join_bins();
      u64 own = 0;
#pragma unroll
      for (int i = 0; i < kInLane; ++i)
        own += bins[lane_index() * kInLane + (i + lane_index() / 2) % kInLane];  // in different banks
      const RunningSum<> lanes(own);
      if (goal == 0) goal = top_k_ != 0 ? top_k_ : settings.top_p_goal(lanes.total());
      if (goal > lanes.total()) return value_at(depth_);
      const int first = lanes.reach(goal) * kInLane;
      const u32 skipped =
          static_cast<u32>(first + RunningSum<kInLane>(bins[first + lane_index() % kInLane]).reach(goal)) << shift_;
      top_ = static_cast<int>(top_ - skipped);
      depth_ = lesser(depth_ - skipped, (1U << shift_) - 1);
    } while (shift_ != 0);
    return value_at(0);
  }

 private:
  [[nodiscard]] FUSEJIT_DEVICE float value_at(u32 depth) const {
    return value_of_step<T>(static_cast<int>(top_ - depth));
  }

  // Where a bin is one value, its weight follows from its count.
  [[nodiscard]] FUSEJIT_DEVICE bool adds_weights() const { return top_k_ == 0 && shift_ != 0; }

  FUSEJIT_DEVICE void fill_cells() const {
    constexpr int kCleared = 4;
    auto* words = reinterpret_cast<Pack<f32, kCleared>*>(&memory().histogram);
    arch::block_barrier();
    share_out(sizeof(HistogramMemory) / sizeof *words, [&](int i) { words[i] = {}; });
    arch::block_barrier();
    if (adds_weights()) {
      add_packs<true>();
    } else {
      add_packs<false>();
    }
    arch::block_barrier();
  }

  // Within a pack there is no branch, so that its atomics overlap.
  template <bool Weighs>
  FUSEJIT_DEVICE void add_packs() const {
    HistogramMemory& histogram = memory().histogram;
    const float high = value_at(0);
    const float low = value_at(depth_);
    const auto add_pack = [&](const auto& values, int /*pack*/) {
      const auto is_inside = [&](int i) { return element(values, i) >= low && element(values, i) <= high; };
      const auto bin_of = [&](int i) {
        return ((static_cast<u32>(top_) - step_of<T>(element(values, i))) >> shift_) % kBins;
      };
      bool any_inside = false;
#pragma unroll
      for (int i = 0; i < kPack; ++i) any_inside |= is_inside(i);
      if (!any_inside) return;
      bool carried[kPack];
      bool any_carried = false;
#pragma unroll
      for (int i = 0; i < kPack; ++i) {
        const u32 whole = Weighs ? weights_.of(element(values, i)) : 1;
        const u32 amount = is_inside(i) ? whole : 0;
        carried[i] = arch::fetch_and_add(&histogram.cells[bin_of(i)][lane_index()], amount) > ~amount;
        any_carried |= carried[i];
      }
      if (!Weighs || !any_carried) return;
#pragma unroll
      for (int i = 0; i < kPack; ++i) {
        if (carried[i]) arch::fetch_and_add(&histogram.carries[bin_of(i)], 1);
      }
    };
    logits_.template walk<kLaterBatch>(team_.first_pack(arch::thread_index()), team_.pack_step(), logits_.packs(),
                                       add_pack);
  }

  [[nodiscard]] FUSEJIT_DEVICE u64 own_part(int bin) const {
    const HistogramMemory& histogram = memory().histogram;
    u64 sum = u64{histogram.carries[bin]} << 32;
#pragma unroll 8
    for (int i = 0; i < kWarp; ++i) sum += histogram.cells[bin][(i + bin) % kWarp];
    return top_k_ != 0 || adds_weights() || sum == 0 ? sum : sum * weights_.of(value_at(bin));
  }

  // Member m adds up the bins m, m + members and so on, and sends the sums to all.
  FUSEJIT_DEVICE void join_bins() const {
    Memory& shared = memory();
    auto& inbox = shared.parts_of_bins[team_.exchanges() / 2 % 2];
    const int members = team_.members();
    const auto round_down = [&](int n) { return team_.over_members(n) * members; };
    share_out(kBins, [&](int bin) {
      team_.send(inbox[round_down(bin) + team_.rank()], own_part(bin), bin - round_down(bin));
    });
    const int parts = round_down(kBins - 1 - team_.rank()) + members;
    team_.template receive<u64>(parts);
    share_out(parts, [&](int i) {
      u64 sum = 0;
#pragma unroll 4
      for (int member = 0; member < members; ++member) sum += inbox[round_down(i) + member];
      team_.send(shared.bins[round_down(i) + team_.rank()], sum, i - round_down(i));
    });
    team_.template receive<u64>(kBins);
  }

  const Logits<C>& logits_;
  Team& team_;
  const Weights& weights_;
  int top_k_;
  int top_;  // the range is the steps from top_ - depth_ to top_
  u32 depth_;
  int shift_ = 0;  // a bin has 2^shift_ steps
};

}  // namespace fusejit::kernels::sample
