// The schedule of sample. A team, which is a block or a cluster, takes a row. Each setting keeps the logits from some
// value up, so nothing is sorted:
//
//   1. One pass finds each thread's largest logit. That settles an argmax, and gives the peaks of groups of threads.
//   2. With a small top-k, those peaks bound the k-th logit, and a shortlist of the logits above that has the token.
//   3. Otherwise searches find the least logit that top-k and top-p keep, and one more pass draws among those.
//
// Without the config's kDraws, the op is an argmax.
#pragma once

#include <fusejit/ops/sample/draw.cuh>
#include <fusejit/ops/sample/search.cuh>
#include <fusejit/ops/sample/shortlist.cuh>

namespace fusejit::kernels {
namespace sample {

// Returns false if the row's peak is not finite.
template <class C>
FUSEJIT_DEVICE bool draw_token(const SampleArguments& args, const Logits<C>& logits, Team& team,
                               const Settings& settings, int own_order) {
  const GroupPeaks groups(args, team, own_order);
  const int highest = groups.highest_order();
  if (highest >= kOrderOfInfinity || highest <= -kOrderOfInfinity) return false;
  const Weights weights(settings, value_of_order(highest));
  const int top_k = settings.top_k(args.width);
  float least = weights.floor();
  if (top_k != 0 && top_k <= kMostListedTopK) {
    const Shortlist<C> shortlist(args, logits, team, weights, groups, top_k, own_order);
    if (shortlist.is_complete()) {
      if (team.rank() == 0) shortlist.draw(team, settings, weights, top_k);
      return true;
    }
    least = Shortlist<C>::bound();
  }
  // A loop, so that the kernel has one copy of the search.
#pragma unroll 1
  for (int turn = top_k != 0 ? 0 : 1; turn < (settings.has_top_p() ? 2 : 1); ++turn) {
    least = Search<C>(logits, team, settings, weights, turn == 0 ? top_k : 0).run(least);
  }
  draw(logits, team, settings, weights, greater(least, weights.floor_after_min_p()));
  return true;
}

// No logits are prefetched, since the kernel just before usually writes them.
template <class C>
FUSEJIT_DEVICE void pick_token(const SampleArguments& args) {
  arch::prefetch_parameters(args);
  Team team(args);
  const Logits<C> logits(reinterpret_cast<u64>(team.row_in(args.x)), args.width);
  if constexpr (C::kDraws) {
    GroupPeaks::clear();
    Shortlist<C>::clear();
  }
  team.open();
  enter_stream_order(args);
  if constexpr (C::kDraws) {
    const Settings settings(args, team);
    const Found best = own_peak(logits, team);
    if (settings.is_greedy() || !draw_token(args, logits, team, settings, best.order)) write_argmax(logits, team, best);
  } else {
    write_argmax(logits, team, own_peak(logits, team));
  }
}

}  // namespace sample

template <class C>
FUSEJIT_DEVICE void pick_tokens(const SampleArguments& args) {
  sample::pick_token<C>(args);
}

}  // namespace fusejit::kernels
