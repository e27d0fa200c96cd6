// The least logit that top-k or top-p keeps, for any row. Each round makes a histogram of a range of logits, and
// narrows the range to the cell in which the count or the weight, summed from the peak down, reaches its goal. The
// members never share all cells: they first find the bin, which is a run of cells, and then the cell in that bin.
#pragma once

#include <fusejit/ops/sample/weights.cuh>

namespace fusejit::kernels::sample {

// Cuts the logits from `high` down to `low` into at most kCells cells, by the order of logit + bias. Without a bias the
// cells hold equally many floats, so a few rounds isolate any one. With a bias of 4 max(|low|, |high|) they are about
// equally wide, so none is wasted on the many floats around 0. That sum is rounded down, and taking the bias off again
// is exact, so the cells' ends are too.
class Ruler {
 public:
  FUSEJIT_DEVICE Ruler(float low, float high, bool has_bias) : low_(low), high_(high) {
    const float magnitude = greater(-low, high);
    bias_ = has_bias && magnitude < 0x1p120F ? 4 * magnitude : 0;
    top_ = key_of(high);
    depth_ = top_ - key_of(low);
    shift_ = greater(arch::bit_width(depth_) - kCellBits, 0);
  }

  [[nodiscard]] FUSEJIT_DEVICE float low() const { return low_; }
  [[nodiscard]] FUSEJIT_DEVICE bool covers(float logit) const { return logit >= low_ && logit <= high_; }
  [[nodiscard]] FUSEJIT_DEVICE u32 cell_of(float logit) const { return (top_ - key_of(logit)) >> shift_; }

  template <class T>
  [[nodiscard]] FUSEJIT_DEVICE bool may_cover_two() const {
    constexpr u32 kLeastGap = Same<T, f32> ? 1 : (Same<T, bf16> ? 1 << 16 : 1 << 13);
    return depth_ >= kLeastGap;
  }

  [[nodiscard]] FUSEJIT_DEVICE Ruler within(u32 cell) const {
    const float low = least_with(top_ - lesser(((cell + 1) << shift_) - 1, depth_));
    const float high = value_of_order(order_of(least_with(top_ - (cell << shift_) + 1)) - 1);
    return {greater(low, low_), lesser(high, high_), /*has_bias=*/false};
  }

 private:
  [[nodiscard]] FUSEJIT_DEVICE u32 key_of(float logit) const { return order_of(arch::add_down(logit, bias_)); }
  [[nodiscard]] FUSEJIT_DEVICE float least_with(u32 key) const { return value_of_order(static_cast<int>(key)) - bias_; }

  float low_;
  float high_;
  float bias_;
  u32 top_;  // the keys are from top_ - depth_ to top_
  u32 depth_;
  int shift_;  // a cell has 2^shift_ keys
};

template <class C>
class Search {
  static constexpr int kPack = Logits<C>::kPack;
  using FourCells = Pack<f32, 4>;

 public:
  // With a `top_k` of 0, it applies top-p.
  FUSEJIT_DEVICE Search(const Logits<C>& logits, Team& team, const Settings& settings, const Weights& weights,
                        int top_k)
      : logits_(logits), team_(team), settings_(settings), weights_(weights), top_k_(top_k) {}

  // Among the logits from `least` up. Any value between the least that is kept and the next below may be the result.
  [[nodiscard]] FUSEJIT_DEVICE float run(float least) const {
    Ruler ruler(least, weights_.peak(), /*has_bias=*/true);
    u64 goal = 0;
#pragma unroll 1
    while (true) {
      fill_cells(ruler);
      add_up_bins();
      const Crossing bin = cross(0, goal, [](int part) { return memory().search.bins[part]; });
      const Crossing cell = cross(1, bin.goal, [&](int part) { return sum_in_cell(bin.part * kParts + part); });
      ruler = ruler.within(bin.part * kParts + cell.part);
      goal = cell.goal;
      const bool keeps_whole_cell = cell.sum < goal + amount_of(ruler.low());
      if (keeps_whole_cell || !ruler.may_cover_two<typename Logits<C>::T>()) return ruler.low();
    }
  }

 private:
  [[nodiscard]] FUSEJIT_DEVICE u32 amount_of(float logit) const {
    return arch::select(top_k_ != 0, 1, weights_.of(logit));
  }

  // Shuffles each bin's cells, or 16-bit logits would fall in only a few banks.
  FUSEJIT_DEVICE static int place_of(u32 cell) { return static_cast<int>(cell ^ (cell / kParts % kWarp)); }

  FUSEJIT_DEVICE static u64 sum_in_cell(u32 cell) {
    const HistogramMemory& histogram = memory().histogram;
    return u64{histogram.carries[place_of(cell)]} << 32 | histogram.cells[place_of(cell)];
  }

  // Within a pack there is no branch, so that its atomics overlap. A logit that is not covered adds 0.
  FUSEJIT_DEVICE void fill_cells(const Ruler& ruler) const {
    HistogramMemory& histogram = memory().histogram;
    share_out(sizeof histogram / sizeof(FourCells), [&](int i) { reinterpret_cast<FourCells*>(&histogram)[i] = {}; });
    arch::block_barrier();
    const auto add_pack = [&](const auto& values, int /*pack*/) {
      bool covers_any = false;
#pragma unroll
      for (int i = 0; i < kPack; ++i) covers_any |= ruler.covers(element(values, i));
      if (!covers_any) return;
      u32 carried = 0;  // a bit for each logit
#pragma unroll
      for (int i = 0; i < kPack; ++i) {
        const float logit = element(values, i);
        const u32 amount = arch::select(ruler.covers(logit), amount_of(logit), 0);
        const u32 place = arch::select(ruler.covers(logit), place_of(ruler.cell_of(logit)), lane_index());
        if (arch::fetch_and_add(&histogram.cells.items[place], amount) > ~amount) carried |= 1U << i;
      }
      if (carried == 0) return;
#pragma unroll
      for (int i = 0; i < kPack; ++i) {
        if ((carried >> i & 1) == 0) continue;
        arch::fetch_and_add(&histogram.carries[place_of(ruler.cell_of(element(values, i)))], 1);
      }
    };
    logits_.template walk<kBatch>(team_.first_pack(arch::thread_index()), team_.pack_step(), logits_.packs(), add_pack);
    arch::block_barrier();
  }

  FUSEJIT_DEVICE static void add_up_bins() {
    constexpr int kLanes = 8;  // that share a bin
    constexpr int kInBin = kParts / FourCells::kWords;
    const auto* cells = reinterpret_cast<const FourCells*>(&memory().histogram.cells);
    const auto* carries = reinterpret_cast<const FourCells*>(&memory().histogram.carries);
    share_out(kParts * kLanes, [&](int i) {
      u64 sum = 0;
#pragma unroll
      for (int turn = 0; turn < kInBin / kLanes; ++turn) {
        const int four = i / kLanes * kInBin + turn * kLanes + i % kLanes;
        const FourCells low = cells[four];
        const FourCells high = carries[four];
#pragma unroll
        for (int j = 0; j < FourCells::kWords; ++j) sum += u64{high.words[j]} << 32 | low.words[j];
      }
      sum = weight_of_lanes<kLanes>(sum);
      if (i % kLanes == 0) memory().search.bins[i / kLanes] = sum;
    });
    arch::block_barrier();
  }

  // Where the running sum of the members' `own_sum(part)` reaches `goal`. The first call has 0, since the goal follows
  // from the total. The two levels take turns, so no member overwrites what a slower one still reads.
  [[nodiscard]] FUSEJIT_DEVICE Crossing cross(int level, u64 goal, const auto& own_sum) const {
    SearchMemory& shared = memory().search;
    const int lane = lane_index();
    share_out(team_.members() * kWarp, [&](int i) {
      team_.send(shared.inboxes[level][team_.rank()][lane], {own_sum(2 * lane), own_sum(2 * lane + 1)}, i / kWarp);
    });
    team_.template receive<TwoSums>(team_.members() * kWarp);
    if (warp_index() == 0) {
      TwoSums sums{};
#pragma unroll 4
      for (int member = 0; member < team_.members(); ++member) {
        const TwoSums each = shared.inboxes[level][member][lane];
        sums = {sums.first + each.first, sums.second + each.second};
      }
      const RunningSum<> pairs(sums.first + sums.second);
      if (goal == 0) goal = top_k_ != 0 ? lesser<u64>(top_k_, pairs.total()) : settings_.top_p_goal(pairs.total());
      if (pairs.reach(goal) == lane) {
        shared.crossings[level] = goal <= sums.first ? Crossing{goal, sums.first, 2 * lane}
                                                     : Crossing{goal - sums.first, sums.second, 2 * lane + 1};
      }
    }
    arch::block_barrier();
    return shared.crossings[level];
  }

  const Logits<C>& logits_;
  Team& team_;
  const Settings& settings_;
  const Weights& weights_;
  int top_k_;
};

}  // namespace fusejit::kernels::sample
