// route of docs/experts.md in float64. Where scores decide that f32 cannot tell apart, either choice will do.
#include <numeric>

#include "runtime/ops/route/pick_experts.hpp"
#include "tools/ops/family.hpp"

namespace fusejit::tools::route {
namespace {

using Values = std::vector<double>;
using Indices = std::vector<std::int64_t>;

constexpr double kScoreNoise = 4e-7;

// The first `count` of `among` by their values: NaN first, and the lower index first among equals.
Indices best_of(const Values& values, Indices among, std::int64_t count) {
  std::ranges::sort(among, {}, [&](std::int64_t i) {
    return std::tuple(!std::isnan(values[i]), std::isnan(values[i]) ? 0 : -values[i], i);
  });
  among.resize(count);
  return among;
}

Indices indices_from(std::int64_t first, std::int64_t count) {
  Indices indices(count);
  std::iota(indices.begin(), indices.end(), first);
  return indices;
}

class Row {
 public:
  Row(const OpSpec& spec, const HostTensors& inputs, std::int64_t row) : spec_(spec) {
    for (std::int64_t i = 0; i < spec.width(); ++i) ranked_.push_back(inputs.at(Role::x).get(row * spec.width() + i));
    const double peak = ranked_[best_of(ranked_, indices_from(0, spec.width()), 1)[0]];
    double total = 0;
    for (const double logit : ranked_) total += std::exp(logit - peak);
    for (const double logit : ranked_) {
      scores_.push_back(spec.scoring == Scoring::softmax ? std::exp(logit - peak) / total : 1 / (1 + std::exp(-logit)));
    }
    for (std::int64_t i = 0; detail::route::ranks_scores(spec) && i < spec.width(); ++i) {
      ranked_[i] = scores_[i] + (spec.has(Role::choice_bias) ? inputs.at(Role::choice_bias).get(i) : 0);
    }
  }

  // Leans toward the choice `favored`, by as much as rounding may.
  [[nodiscard]] Indices choose(const Indices& favored = {}) const {
    Values ranked = ranked_;
    for (auto lead = static_cast<double>(favored.size()); const std::int64_t expert : favored) {
      ranked[expert] += lead-- * noise_of(ranked[expert]);
    }
    const std::int64_t groups = std::max<std::int64_t>(spec_.groups, 1);
    const std::int64_t size = spec_.width() / groups;
    Values of_groups(groups);
    for (std::int64_t group = 0; group < groups; ++group) {
      const Indices best = best_of(ranked, indices_from(group * size, size), spec_.scores_per_group);
      for (const std::int64_t expert : best) of_groups[group] += ranked[expert];
      const bool was_dropped =
          !favored.empty() && ranked[best[0]] > ranked[favored.back()] && std::ranges::count(favored, best[0]) == 0;
      if (was_dropped) of_groups[group] -= 2 * noise_of(of_groups[group]);
    }
    Indices running;
    for (const std::int64_t group :
         best_of(of_groups, indices_from(0, groups), std::max<std::int64_t>(spec_.top_groups, 1))) {
      std::ranges::copy(indices_from(group * size, size), std::back_inserter(running));
    }
    return best_of(ranked, running, spec_.experts_per_token);
  }

  [[nodiscard]] Values weights_of(const Indices& chosen) const {
    const detail::Scalars scalars = default_scalars(spec_);
    double total = scalars.eps;
    for (const std::int64_t expert : chosen) total += scores_[expert];
    Values weights;
    for (const std::int64_t expert : chosen) {
      weights.push_back(scores_[expert] / (spec_.renormalize ? total : 1) * scalars.factor);
    }
    return weights;
  }

 private:
  [[nodiscard]] double noise_of(double value) const {
    return detail::route::ranks_scores(spec_) && std::isfinite(value) ? kScoreNoise * (1 + std::abs(value)) : 0;
  }

  const OpSpec& spec_;
  Values scores_;
  Values ranked_;  // what the choice goes by
};

HostTensors compute(const OpSpec& spec, const HostTensors& inputs) {
  HostTensors outputs = zero_outputs(spec, inputs);
  for (std::int64_t number = 0; number < inputs.at(Role::x).count() / spec.width(); ++number) {
    const Row row(spec, inputs, number);
    const Indices chosen = row.choose();
    const Values weights = row.weights_of(chosen);
    for (std::int64_t i = 0; i < spec.experts_per_token; ++i) {
      outputs.at(Role::indices).set(number * spec.experts_per_token + i, static_cast<double>(chosen[i]));
      outputs.at(Role::y).set(number * spec.experts_per_token + i, weights[i]);
    }
  }
  return outputs;
}

Verdict judge(const OpSpec& spec, const HostTensors& inputs, const HostTensors& outputs, const RowFilter& wanted) {
  Verdict verdict;
  const HostTensor& indices = outputs.at(Role::indices);
  const HostTensor& y = outputs.at(Role::y);
  for (std::int64_t number = 0; number < inputs.at(Role::x).count() / spec.width(); ++number) {
    if (wanted && !wanted(number)) continue;
    const std::int64_t first = number * spec.experts_per_token;
    Indices got;
    for (std::int64_t i = first; i < first + spec.experts_per_token; ++i) {
      got.push_back(static_cast<std::int64_t>(std::clamp(indices.get(i), 0.0, static_cast<double>(spec.width() - 1))));
    }
    const Row row(spec, inputs, number);
    const Indices chosen = row.choose(got);
    const Values weights = row.weights_of(chosen);
    for (std::int64_t i = 0; i < spec.experts_per_token; ++i) {
      verdict[Role::indices].include(first + i,
                                     value_deviation(indices.get(first + i), static_cast<double>(chosen[i]), {0, 0}));
      verdict[Role::y].include(first + i, output_deviation(y.dtype, y.get(first + i), weights[i]));
    }
  }
  return verdict;
}

constexpr Reference kReference{compute, judge};

}  // namespace

constinit const Reference& reference = kReference;

}  // namespace fusejit::tools::route
