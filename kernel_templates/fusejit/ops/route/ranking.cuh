// The choice among a row's experts, by a warp. Lane l has the experts l, l + 32 and so on.
#pragma once

#include <fusejit/access/pieces.cuh>
#include <fusejit/ops/route/arguments.cuh>
#include <fusejit/orders.cuh>

namespace fusejit::kernels::route {

template <class C>
inline constexpr int kInLane = (C::kExperts + kWarp - 1) / kWarp;

FUSEJIT_DEVICE int own_expert(int i) { return i * kWarp + lane_index(); }

// The same for every NaN, and above that of +inf.
FUSEJIT_DEVICE int rank_of(float value) { return order_of(arch::larger_or_nan(value, value)); }

template <class C>
class Ranking {
 public:
  // `value_of(i)` is what the lane's i-th expert is chosen by.
  FUSEJIT_DEVICE explicit Ranking(const auto& value_of) {
#pragma unroll
    for (int i = 0; i < kInLane<C>; ++i) ranks_[i] = own_expert(i) < C::kExperts ? rank_of(value_of(i)) : kNoOrder;
  }

  FUSEJIT_DEVICE void keep_best_groups() {
    Array<int, C::kGroups> group_ranks;
    int own_rank = kNoOrder;
#pragma unroll
    for (int group = 0; group < C::kGroups; ++group) {
      group_ranks[group] = rank_of_group(group);
      if (group == lane_index()) own_rank = group_ranks[group];
    }
    int ahead = 0;
#pragma unroll
    for (int group = 0; group < C::kGroups; ++group) {
      ahead += group_ranks[group] > own_rank || (group_ranks[group] == own_rank && group < lane_index()) ? 1 : 0;
    }
    const u32 best = arch::ballot(ahead < C::kTopGroups);
#pragma unroll
    for (int i = 0; i < kInLane<C>; ++i) {
      if ((best >> own_expert(i) / kInGroup % kWarp & 1) == 0) ranks_[i] = kNoOrder;
    }
  }

  // Lane j gets the expert that comes j-th, and the lanes past the last choice get 0.
  FUSEJIT_DEVICE int choose() {
#pragma unroll
    for (int i = 0; i < kInLane<C>; ++i) {
      if (kRanksHoldExperts && ranks_[i] != kNoOrder) ranks_[i] = (ranks_[i] | kExpertBits) - own_expert(i);
    }
    int chosen = 0;
    [[maybe_unused]] constexpr int kUnrolled = kInLane<C> <= 8 ? C::kChoices : 1;
#pragma unroll kUnrolled
    for (int place = 0; place < C::kChoices; ++place) {
      const int expert = take_best();
      if (place == lane_index()) chosen = expert;
    }
    return chosen;
  }

 private:
  static constexpr int kInGroup = C::kExperts / C::kGroups;
  // A 16-bit logit leaves the low bits of its rank free to break ties, which halves the folds.
  static constexpr bool kRanksHoldExperts = !C::kRanksScores && sizeof(Element<C>) == 2;
  static constexpr int kExpertBits = kMostRoutedExperts - 1;

  [[nodiscard]] FUSEJIT_DEVICE int rank_of_group(int group) const {
    int first = kNoOrder;
    int second = kNoOrder;
#pragma unroll
    for (int i = 0; i < kInLane<C>; ++i) {
      if ((i + 1) * kWarp <= group * kInGroup || i * kWarp >= (group + 1) * kInGroup) continue;
      const int rank = own_expert(i) / kInGroup == group ? ranks_[i] : kNoOrder;
      second = greater(second, lesser(first, rank));
      first = greater(first, rank);
    }
    const int best = arch::largest_in_warp(first);
    if constexpr (C::kScoresPerGroup == 1) return best;
    const bool has_best = lane_index() == arch::trailing_zeros(arch::ballot(first == best));
    return rank_of(value_of_order(best) + value_of_order(arch::largest_in_warp(has_best ? second : first)));
  }

  FUSEJIT_DEVICE int take_best() {
    int own_best = ranks_[0];
    int own_holder = own_expert(0);
#pragma unroll
    for (int i = 1; i < kInLane<C>; ++i) {
      if (ranks_[i] > own_best) own_holder = own_expert(i);
      own_best = greater(own_best, ranks_[i]);
    }
    const int best = arch::largest_in_warp(own_best);
    const int expert =
        kRanksHoldExperts ? ~best & kExpertBits : -arch::largest_in_warp(own_best == best ? -own_holder : kNoOrder);
#pragma unroll
    for (int i = 0; i < kInLane<C>; ++i) {
      if (kRanksHoldExperts ? ranks_[i] == best : own_expert(i) == expert) ranks_[i] = kNoOrder;
    }
    return expert;
  }

  Array<int, kInLane<C>> ranks_;  // kNoOrder for an expert that is out of the running
};

}  // namespace fusejit::kernels::route
