// Finds where the running sum of a row's kept weights reaches its goal: in which member's slice, in which warp's part
// of that, and then in which thread's run of that part. Unlike in the other passes, each of these is contiguous.
#pragma once

#include <fusejit/ops/sample/weights.cuh>

namespace fusejit::kernels::sample {

struct PackRange {
  int first;
  int end;

  // One of `count` parts. The last ones may be empty.
  [[nodiscard]] FUSEJIT_DEVICE PackRange part(int number, int count) const {
    const auto length = static_cast<int>(static_cast<u32>(end - first + count - 1) / count);
    return {lesser(first + number * length, end), lesser(first + (number + 1) * length, end)};
  }
};

// The running sum of the weights that the block's warps have, from one in each thread. It is a barrier.
FUSEJIT_DEVICE RunningSum<> over_warps(Array<u64, kWarp>& slots, u64 weight) {
  weight = weight_of_lanes(weight);
  if (lane_index() == 0) slots[warp_index()] = weight;
  arch::block_barrier();
  return RunningSum<>(lane_index() < block_warps() ? slots[lane_index()] : 0);
}

// Among the logits from `least` up.
template <class C>
FUSEJIT_DEVICE void draw(const Logits<C>& logits, Team& team, const Settings& settings, const Weights& weights,
                         float least) {
  Memory& shared = memory();
  const auto kept = [&](const auto& values, int i) {
    const u32 weight = weights.after_min_p(weights.of(element(values, i)));
    return element(values, i) >= least ? weight : 0;
  };
  u64 own = 0;
  const auto add_pack = [&](const auto& values, int /*pack*/) {
    if (Logits<C>::largest(values) < least) return;
#pragma unroll
    for (int i = 0; i < Logits<C>::kPack; ++i) own += kept(values, i);
  };

  const PackRange slice = PackRange{0, logits.packs()}.part(team.rank(), team.members());
  const PackRange part = slice.part(warp_index(), block_warps());
  logits.template walk<kBatch>(part.first + lane_index(), kWarp, part.end, add_pack);
  const RunningSum<> parts = over_warps(shared.warp_weights[0], own);
  team.gather(shared.member_weights, parts.total());
  const RunningSum<kMostMembers> slices(lane_index() < team.members() ? shared.member_weights[lane_index()] : 0);
  u64 goal = settings.draw_goal(slices.total());
  if (slices.reach(goal) != team.rank()) return;

  const PackRange run = slice.part(parts.reach(goal), block_warps()).part(arch::thread_index(), arch::block_threads());
  own = 0;
  logits.template walk<1>(run.first, 1, run.end, add_pack);
  if (over_warps(shared.warp_weights[1], own).reach(goal) != warp_index()) return;
  if (RunningSum<>(own).reach(goal) != lane_index()) return;

  u64 sum = 0;
  int token = 0;
  logits.template walk<1>(run.first, 1, run.end, [&](const auto& values, int pack) {
#pragma unroll
    for (int i = 0; i < Logits<C>::kPack; ++i) {
      if (sum < goal) token = logits.token(pack, i);
      sum += kept(values, i);
    }
  });
  team.write_token(token);
}

}  // namespace fusejit::kernels::sample
