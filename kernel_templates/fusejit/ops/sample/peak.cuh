// The first pass over a row, and what follows from each thread's largest logit.
#pragma once

#include <fusejit/ops/sample/logits.cuh>
#include <fusejit/ops/sample/team.cuh>

namespace fusejit::kernels::sample {

// The thread's largest logit, and the first of its packs that has it.
template <class C>
FUSEJIT_DEVICE Found own_peak(const Logits<C>& logits, const Team& team) {
  Found best{kNoOrder, 0};
  logits.template walk<kBatch>(team.first_pack(arch::thread_index()), team.pack_step(), logits.packs(),
                               [&](const auto& values, int pack) {
                                 const int order = order_of(Logits<C>::largest(values));
                                 if (order > best.order) best = {order, pack};
                               });
  return best;
}

FUSEJIT_DEVICE Found first_largest_in_warp(Found own) {
  const int order = arch::largest_in_warp(own.order);
  return {order, ~arch::largest_in_warp(own.order == order ? ~own.place : kNoOrder)};
}

template <class C>
FUSEJIT_DEVICE void write_argmax(const Logits<C>& logits, Team& team, Found best) {
  PeakMemory& shared = peak_memory();
  best = first_largest_in_warp(best);
  if (lane_index() == 0) shared.of_warps[warp_index()] = best;
  arch::block_barrier();
  if (warp_index() == 0) best = first_largest_in_warp(shared.of_warps[lesser(lane_index(), block_warps() - 1)]);
  team.gather(shared.of_members, best);
  if (team.rank() != 0 || warp_index() != 0) return;
  best = first_largest_in_warp(shared.of_members[lesser(lane_index(), team.members() - 1)]);
  const auto values = logits.load(best.place);
  int token = 0;
#pragma unroll
  for (int i = Logits<C>::kPack - 1; i >= 0; --i) {
    const float value = element(values, i);
    if (value == value_of_order(best.order) || value != value) token = logits.token(best.place, i);
  }
  if (lane_index() == 0) team.write_token(greater(token, 0));  // the first pack may have -inf before the row
}

// The largest logit of each group of the team's threads. Every warp has all of them.
class GroupPeaks {
 public:
  // Comes before Team::open().
  FUSEJIT_DEVICE static void clear() {
    share_out(kGroups, [](int group) { memory().own_groups[group] = kNoOrder; });
  }

  FUSEJIT_DEVICE GroupPeaks(const SampleArguments& args, Team& team, int own_order) {
    Memory& shared = memory();
    const auto in_member = static_cast<int>(args.groups_in_member.value);
    const auto over_groups = [&](int n) {
      return static_cast<int>(divide(static_cast<u32>(n), args.groups_in_member));
    };
    const int thread = arch::thread_index();
    arch::raise_to(&shared.own_groups[thread - over_groups(thread) * in_member], own_order);
    arch::block_barrier();
    const int groups = in_member * team.members();
    share_out(groups, [&](int i) {
      const int member = over_groups(i);
      const int group = i - member * in_member;
      team.send(shared.groups[team.rank() * in_member + group], shared.own_groups[group], member);
    });
    team.receive<int>(groups);
#pragma unroll
    for (int i = 0; i < kInLane; ++i) {
      const int group = i * kWarp + lane_index();
      orders_[i] = group < groups ? shared.groups[group] : kNoOrder;
    }
  }

  [[nodiscard]] FUSEJIT_DEVICE int highest_order() const {
    int highest = kNoOrder;
#pragma unroll
    for (const int order : orders_) highest = greater(highest, order);
    return arch::largest_in_warp(highest);
  }

  // A logit from `low` to `high` that at least k groups reach, and if possible not many more; or else `low`. So the
  // row's k largest logits all reach it too.
  template <class T>
  [[nodiscard]] FUSEJIT_DEVICE float reached_by(int k, float low, float high) const {
    constexpr int kMostHalvings = 24;
#pragma unroll 1
    for (int halvings = 0; halvings < kMostHalvings; ++halvings) {
      const float middle = value_of_step<T>(step_of<T>(0.5F * low + 0.5F * high));
      if (middle <= low || middle >= high) break;
      int count = 0;
#pragma unroll
      for (const int order : orders_) count += order >= order_of(middle) ? 1 : 0;
      count = arch::sum_in_warp(count);
      low = count >= k ? middle : low;
      high = count >= k ? high : middle;
      if (count >= k && count <= k + kSpareGroups) break;
    }
    return low;
  }

 private:
  static constexpr int kInLane = kGroups / kWarp;
  static constexpr int kSpareGroups = 8;

  int orders_[kInLane];
};

}  // namespace fusejit::kernels::sample
