// The schedule of route: a warp takes a row of logits. The config has:
//   kExperts, kChoices                     the logits in a row, and how many are chosen
//   kGroups, kTopGroups, kScoresPerGroup   1 each without groups
//   kRanksScores                           else the logits have the scores' order, and are compared in their place
//   kSoftmax, kRenormalizes, kHasBias, and the type Bias
#pragma once

#include <fusejit/access/place.cuh>
#include <fusejit/ops/route/ranking.cuh>
#include <fusejit/steps/activate.cuh>

namespace fusejit::kernels {
namespace route {

template <class C>
using OwnValues = Array<float, kInLane<C>>;

// Experts past the row's end repeat its last.
template <class C, class T>
FUSEJIT_DEVICE OwnValues<C> load_own(const char* row) {
  OwnValues<C> values;
#pragma unroll
  for (int i = 0; i < kInLane<C>; ++i) values[i] = float_at(load_one<T>(row, lesser(own_expert(i), C::kExperts - 1)));
  return values;
}

// From a logit to its score.
template <class C>
class Scorer {
 public:
  FUSEJIT_DEVICE Scorer(const RouteArguments& args, const OwnValues<C>& logits) {
    if constexpr (C::kSoftmax) {
      float peak = logits[0];
#pragma unroll
      for (int i = 1; i < kInLane<C>; ++i) peak = arch::larger_or_nan(peak, logits[i]);
      peak_ = value_of_order(arch::largest_in_warp(rank_of(peak)));
      if (C::kRenormalizes && !C::kRanksScores && args.eps == 0) return;  // the total would cancel
      float total = 0;
#pragma unroll
      for (int i = 0; i < kInLane<C>; ++i) total += own_expert(i) < C::kExperts ? (*this)(logits[i]) : 0;
      factor_ = arch::reciprocal(sum_of_lanes(total, kWarp));
    }
  }

  FUSEJIT_DEVICE float operator()(float logit) const {
    if constexpr (C::kSoftmax) return arch::power_of_two((logit - peak_) * static_cast<float>(kLog2E)) * factor_;
    return activations::sigmoid::of(logit);
  }

 private:
  float peak_ = 0;
  float factor_ = 1;
};

}  // namespace route

template <class C>
FUSEJIT_DEVICE void pick_experts(const RouteArguments& args) {
  using Y = TypeOf<C, Role::y>;
  const i64 row = static_cast<i64>(arch::block_index()) * (C::kBlock / kWarp) + warp_index();
  if (row >= args.rows) return;
  const char* const x = row_in(args, args.x, row);
  char* const y = row_in(args, args.y, row) + lane_index() * sizeof(Y);
  char* const indices = row_in(args, args.indices, row) + lane_index() * sizeof(i64);
  arch::prefetch_parameters(args);
  enter_stream_order(args);

  const auto logits = route::load_own<C, Element<C>>(x);
  route::OwnValues<C> biases{};
  if constexpr (C::kHasBias) biases = route::load_own<C, typename C::Bias>(args.choice_bias);
  const route::Scorer<C> score(args, logits);
  route::Ranking<C> ranking([&](int i) { return C::kRanksScores ? score(logits[i]) + biases[i] : logits[i]; });
  if constexpr (C::kTopGroups < C::kGroups) ranking.keep_best_groups();
  const int expert = ranking.choose();

  const bool has_choice = lane_index() < C::kChoices;
  float weight = has_choice ? score(float_at(load_one<Element<C>>(x, expert))) : 0;
  if constexpr (C::kRenormalizes) {
    weight *= arch::reciprocal(sum_of_lanes(weight, next_power_of_two(C::kChoices)) + args.eps);
  }
  weight *= args.factor;
  if (!has_choice) return;
  store_aligned(y, narrow<Y, 1>(&weight));
  store_aligned(indices, Pack<i64, 1>{{static_cast<u32>(expert), 0}});
}

}  // namespace fusejit::kernels
