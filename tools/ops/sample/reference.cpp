// docs/sample.md in float64, by sorting each row.
#include <algorithm>
#include <numeric>

#include "runtime/support/parallel.hpp"
#include "tools/ops/family.hpp"

namespace fusejit::tools::sample {
namespace {

constexpr double kRelativeError = 1e-5;   // of a weight, and so of a sum of them
constexpr double kWeightError = 0x1p-32;  // of the peak's weight, for each token

// A value for each row, or for those along the axes that the tensor has.
double value_for_row(const HostTensor& tensor, const Dims& x_shape, std::int64_t row) {
  std::int64_t index = 0;
  for (int axis = 0; axis < std::min(tensor.shape.rank(), x_shape.rank() - 1); ++axis) {
    index =
        index * tensor.shape[axis] + row / detail::product(x_shape, axis + 1, x_shape.rank() - 1) % tensor.shape[axis];
  }
  return tensor.get(index);
}

class Row {
 public:
  Row(const OpSpec& spec, const HostTensors& inputs, std::int64_t row) {
    const HostTensor& x = inputs.at(Role::x);
    const std::int64_t width = x.shape[x.shape.rank() - 1];
    for (std::int64_t token = 0; token < width; ++token) logits_.push_back(x.get(row * width + token));
    const auto is_less = [](double a, double b) { return !std::isnan(a) && !(a >= b); };
    argmax_ = std::ranges::max_element(logits_, is_less) - logits_.begin();

    const detail::Scalars scalars = default_scalars(spec);
    const auto setting = [&](Role role, double otherwise) {
      return spec.has(role) ? value_for_row(inputs.at(role), x.shape, row) : otherwise;
    };
    const double temperature = setting(Role::row_temperature, scalars.temperature);
    if (!spec.has(Role::uniform) || !(temperature >= 0x1p-126) || !std::isfinite(logits_[argmax_])) return;
    uniform_ = std::fmin(std::fmax(setting(Role::uniform, 0), 0), 1);
    top_p_ = std::fmax(std::fmin(setting(Role::row_top_p, scalars.top_p), 1), 0);
    min_p_ = std::fmin(std::fmax(setting(Role::row_min_p, scalars.min_p), 0), 1);
    for (const double logit : logits_) {
      weights_.push_back(std::exp((logit - logits_[argmax_]) / std::min(temperature, 0x1p100)));
    }
    rank_top_k(setting(Role::row_top_k, scalars.top_k));
  }

  [[nodiscard]] std::int64_t token() const {
    std::vector<std::int64_t> kept;
    double sum = 0;
    for (const std::int64_t token : ranked_) {
      if (!kept.empty() && logits_[token] != logits_[kept.back()] && !keeps(token, sum, 0)) break;
      kept.push_back(token);
      sum += weights_[token];
    }
    std::ranges::sort(kept);
    double left = uniform_ * sum;
    for (const std::int64_t token : kept) {
      left -= weights_[token];
      if (left < 0) return token;
    }
    return kept.empty() ? argmax_ : kept.back();
  }

  // Whether the token is right for some cut of the ranking, and some draw, within the promised error.
  [[nodiscard]] bool allows(std::int64_t got) const {
    if (ranked_.empty()) return got == argmax_;
    double sum = 0;
    double before = 0;
    bool is_kept = false;
    for (std::size_t i = 0; i < ranked_.size(); ++i) {
      const std::int64_t token = ranked_[i];
      sum += weights_[token];
      before += token < got ? weights_[token] : 0;
      is_kept |= token == got;
      const bool is_last = i + 1 == ranked_.size();
      if (!is_last && logits_[ranked_[i + 1]] == logits_[token]) continue;
      if (is_kept && (is_last || !keeps(ranked_[i + 1], sum, -1))) {
        const double goal = uniform_ * sum;
        if (goal >= before - error_of(sum) && goal <= before + weights_[got] + error_of(sum)) return true;
      }
      if (!is_last && !keeps(ranked_[i + 1], sum, 1)) break;
    }
    return false;
  }

 private:
  void rank_top_k(double top_k) {
    ranked_.resize(logits_.size());
    std::iota(ranked_.begin(), ranked_.end(), 0);
    std::ranges::sort(ranked_, std::greater{}, [&](std::int64_t token) { return logits_[token]; });
    const bool cuts = top_k >= 1 && top_k < static_cast<double>(ranked_.size());
    const double least = cuts ? logits_[ranked_[static_cast<std::size_t>(top_k) - 1]] : -HUGE_VAL;
    std::erase_if(ranked_, [&](std::int64_t token) { return logits_[token] < least || weights_[token] == 0; });
    for (const std::int64_t token : ranked_) total_ += weights_[token];
  }

  [[nodiscard]] double error_of(double sum) const {
    return kRelativeError * sum + kWeightError * static_cast<double>(ranked_.size());
  }

  // By top-p and min-p, where the larger logits weigh `above`. A `leniency` of 1 or -1 gives the token the benefit of
  // any error, or the harm.
  [[nodiscard]] bool keeps(std::int64_t token, double above, int leniency) const {
    return (top_p_ == 1 || above < top_p_ * total_ + leniency * error_of(total_)) &&
           (min_p_ == 0 || weights_[token] >= min_p_ - leniency * (kRelativeError * min_p_ + 2 * kWeightError));
  }

  std::vector<double> logits_;
  std::vector<double> weights_;
  std::vector<std::int64_t> ranked_;  // what top-k keeps, from the largest down; empty where the token is the argmax
  std::int64_t argmax_ = 0;
  double total_ = 0;  // of those
  double uniform_ = 0;
  double top_p_ = 1;
  double min_p_ = 0;
};

HostTensors compute(const OpSpec& spec, const HostTensors& inputs) {
  HostTensors outputs = zero_outputs(spec, inputs);
  HostTensor& y = outputs.at(Role::y);
  for (std::int64_t row = 0; row < y.count(); ++row) y.set(row, static_cast<double>(Row(spec, inputs, row).token()));
  return outputs;
}

Verdict judge(const OpSpec& spec, const HostTensors& inputs, const HostTensors& outputs, const RowFilter& wanted) {
  const HostTensor& y = outputs.at(Role::y);
  std::vector<std::optional<Deviation>> deviations(y.count());
  detail::parallel_for(deviations.size(), 0, [&](std::size_t job) {
    const auto index = static_cast<std::int64_t>(job);
    if (wanted && !wanted(index)) return;
    const Row row(spec, inputs, index);
    const double got = y.get(index);
    const auto want = static_cast<double>(row.token());
    const bool allowed = std::abs(got) < 0x1p31 && row.allows(static_cast<std::int64_t>(got));
    deviations[job] = Deviation{got, want, allowed ? 0 : std::abs(got - want), allowed ? 0 : HUGE_VAL};
  });
  Verdict verdict;
  for (std::int64_t index = 0; const std::optional<Deviation>& deviation : deviations) {
    if (deviation) verdict[Role::y].include(index, *deviation);
    ++index;
  }
  return verdict;
}

constexpr Reference kReference{compute, judge};

}  // namespace

constinit const Reference& reference = kReference;

}  // namespace fusejit::tools::sample
