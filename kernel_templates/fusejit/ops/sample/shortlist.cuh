// The quick way for a small top-k. The few logits that reach a bound go to the team's first member, which applies the
// settings by comparing each with all the others.
#pragma once

#include <fusejit/ops/sample/peak.cuh>
#include <fusejit/ops/sample/weights.cuh>

namespace fusejit::kernels::sample {

// Beyond this, so many of the k largest logits share a group that the list seldom has room.
inline constexpr int kMostListedTopK = kGroups * 3 / 4;

template <class C>
class Shortlist {
 public:
  // Comes before Team::open().
  FUSEJIT_DEVICE static void clear() {
    if (arch::thread_index() == 0) memory().owners = memory().listed = 0;
  }

  FUSEJIT_DEVICE Shortlist(const SampleArguments& args, const Logits<C>& logits, Team& team, const Weights& weights,
                           const GroupPeaks& groups, int top_k, int own_order) {
    if (warp_index() == 0) {
      const float bound = groups.reached_by<typename Logits<C>::T>(top_k, weights.floor(), weights.peak());
      if (lane_index() == 0) memory().bound = bound;
    }
    arch::block_barrier();
    list_own(args, logits, team, own_order);
    join(team);
  }

  // The same in all of the team's threads, as is the bound, which no token that top-k keeps lies below.
  [[nodiscard]] FUSEJIT_DEVICE bool is_complete() const { return count_ <= kMostListed; }
  [[nodiscard]] FUSEJIT_DEVICE static float bound() { return memory().bound; }

  // For the first member, if the list is complete.
  FUSEJIT_DEVICE void draw(const Team& team, const Settings& settings, const Weights& weights, u32 top_k) const {
    ShortlistMemory& list = memory().shortlist;
    const auto is_larger = [](Found other, Found own) { return other.order > own.order; };
    const auto is_earlier = [](Found other, Found own) { return other.place < own.place; };
    compare_all(
        is_larger, [](int /*entry*/) { return 1U; },
        [&](int entry, u64 larger, u64 /*total*/) {
          list.after_top_k[entry] = larger < top_k ? weights.of(value_of_order(list.all[entry].order)) : 0;
        });
    arch::block_barrier();
    compare_all(
        is_larger, [&](int entry) { return list.after_top_k[entry]; },
        [&](int entry, u64 larger, u64 total) {
          list.kept[entry] = larger < settings.top_p_goal(total) ? weights.after_min_p(list.after_top_k[entry]) : 0;
        });
    arch::block_barrier();
    compare_all(
        is_earlier, [&](int entry) { return list.kept[entry]; },
        [&](int entry, u64 earlier, u64 total) {
          const u64 goal = settings.draw_goal(total);
          if (earlier < goal && goal <= earlier + list.kept[entry]) team.write_token(list.all[entry].place);
        });
  }

 private:
  // Few threads have a logit that reaches the bound, so the whole block shares out the packs of those that do.
  FUSEJIT_DEVICE static void list_own(const SampleArguments& args, const Logits<C>& logits, const Team& team,
                                      int own_order) {
    Memory& shared = memory();
    const float least = bound();
    if (own_order >= order_of(least)) {
      shared.shortlist.owners.items[arch::fetch_and_add(&shared.owners, 1)] = arch::thread_index();
    }
    arch::block_barrier();
    const auto trips = static_cast<int>(args.trips.value);
    share_out(static_cast<int>(shared.owners) * trips, [&](int i) {
      const auto owner = static_cast<int>(divide(static_cast<u32>(i), args.trips));
      const int pack = team.first_pack(shared.shortlist.owners[owner]) + (i - owner * trips) * team.pack_step();
      if (pack >= logits.packs()) return;
      const auto values = logits.load(pack);
      u32 count = 0;
#pragma unroll
      for (int j = 0; j < Logits<C>::kPack; ++j) count += element(values, j) >= least ? 1 : 0;
      if (count == 0) return;
      u32 entry = arch::fetch_and_add(&shared.listed, count);
      if (entry + count > kMostListed) return;
#pragma unroll
      for (int j = 0; j < Logits<C>::kPack; ++j) {
        if (element(values, j) >= least) {
          shared.shortlist.own.items[entry++] = {order_of(element(values, j)), logits.token(pack, j)};
        }
      }
    });
    arch::block_barrier();
  }

  FUSEJIT_DEVICE void join(Team& team) {
    Memory& shared = memory();
    const auto own = static_cast<int>(shared.listed);
    team.gather(shared.listed_by_members, own);
    const int by_member = lane_index() < team.members() ? shared.listed_by_members[lane_index()] : 0;
    count_ = arch::sum_in_warp(by_member);
    if (!is_complete()) return;
    const int first = arch::sum_in_warp(lane_index() < team.rank() ? by_member : 0);
    share_out(own, [&](int i) { team.send(shared.shortlist.all[first + i], shared.shortlist.own[i], 0); });
    team.receive<Found>(team.rank() == 0 ? count_ : 0);
  }

  // Calls `use(entry, before, total)` once for each entry, with the sums of `amount` over the entries that `precede` it
  // and over all.
  FUSEJIT_DEVICE void compare_all(const auto& precedes, const auto& amount, const auto& use) const {
    constexpr int kLanes = 8;  // that share an entry
    const auto& all = memory().shortlist.all;
#pragma unroll 1
    for (int first = warp_index() * (kWarp / kLanes); first < count_; first += arch::block_threads() / kLanes) {
      const int entry = first + lane_index() / kLanes;
      const Found own = all[lesser(entry, count_ - 1)];
      u64 before = 0;
      u64 total = 0;
#pragma unroll 4
      for (int other = lane_index() % kLanes; other < count_; other += kLanes) {
        const u32 each = amount(other);
        before += precedes(all[other], own) ? each : 0;
        total += each;
      }
      before = weight_of_lanes<kLanes>(before);
      total = weight_of_lanes<kLanes>(total);
      if (entry < count_ && lane_index() % kLanes == 0) use(entry, before, total);
    }
  }

  int count_ = 0;
};

}  // namespace fusejit::kernels::sample
