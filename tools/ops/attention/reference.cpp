// docs/attention.md in float64, one query of one head at a time.
#include <mutex>

#include "runtime/support/parallel.hpp"
#include "tools/ops/attention/counted_keys.hpp"
#include "tools/ops/family.hpp"

namespace fusejit::tools::attention {
namespace {

struct RowResult {
  std::vector<double> y;
  double lse;
};

class Problem {
 public:
  Problem(const OpSpec& spec, const HostTensors& inputs)
      : spec_(spec), scalars_(default_scalars(spec)), inputs_(inputs), k_(values_of(Role::k)), v_(values_of(Role::v)) {}

  // Calls `take(row, result)` for each wanted row, one call at a time.
  void solve(const RowFilter& wanted, const std::function<void(std::int64_t, const RowResult&)>& take) const {
    std::mutex mutex;
    detail::parallel_for(inputs_.at(Role::x).count() / spec_.width(), 0, [&](std::size_t job) {
      const auto row = static_cast<std::int64_t>(job);
      if (wanted && !wanted(row)) return;
      const RowResult result = result_for(row);
      const std::scoped_lock lock(mutex);
      take(row, result);
    });
  }

 private:
  // f32 holds every value that a cache can.
  [[nodiscard]] std::vector<float> values_of(Role role) const {
    const HostTensor& tensor = inputs_.at(role);
    std::vector<float> values(tensor.count());
    for (std::int64_t i = 0; i < tensor.count(); ++i) values[i] = static_cast<float>(tensor.get(i));
    return values;
  }

  [[nodiscard]] double scale_of(Role role) const { return spec_.has(role) ? inputs_.at(role).get(0) : 1; }

  [[nodiscard]] RowResult result_for(std::int64_t row) const {
    const HostTensor& x = inputs_.at(Role::x);
    const std::int64_t width = spec_.width();
    const std::int64_t head = row % x.shape[2];
    const auto start_of = [&](const CountedKey& key) {
      return (key.place * spec_.kv_heads + head / (x.shape[2] / spec_.kv_heads)) * width;
    };
    std::vector<double> query(width);
    for (std::int64_t d = 0; d < width; ++d) query[d] = x.get(row * width + d) * scale_of(Role::k_scale);

    const std::vector<CountedKey> keys = counted_keys(spec_, inputs_, row);
    const double sink = spec_.has(Role::sinks) ? inputs_.at(Role::sinks).get(head) : -HUGE_VAL;
    std::vector<double> scores;
    double peak = sink;
    for (const CountedKey& key : keys) {
      const float* k = &k_[start_of(key)];
      double score = 0;
      for (std::int64_t d = 0; d < width; ++d) score += query[d] * k[d];
      score *= scalars_.softmax_scale;
      if (scalars_.softcap != 0) score = scalars_.softcap * std::tanh(score / scalars_.softcap);
      peak = std::fmax(peak, scores.emplace_back(score + key.bias));
    }
    if (peak == -HUGE_VAL) peak = 0;

    RowResult result{std::vector<double>(width), 0};
    double total = std::exp(sink - peak);
    for (std::size_t i = 0; i < keys.size(); ++i) {
      const double weight = std::exp(scores[i] - peak);
      const float* v = &v_[start_of(keys[i])];
      total += weight;
      for (std::int64_t d = 0; d < width; ++d) result.y[d] += weight * v[d];
    }
    for (double& value : result.y) value = total == 0 ? 0 : value * scale_of(Role::v_scale) / total;
    result.lse = peak + std::log(total);
    return result;
  }

  const OpSpec& spec_;
  const detail::Scalars scalars_;
  const HostTensors& inputs_;
  std::vector<float> k_;
  std::vector<float> v_;
};

HostTensors compute(const OpSpec& spec, const HostTensors& inputs) {
  HostTensors outputs = zero_outputs(spec, inputs);
  Problem(spec, inputs).solve(nullptr, [&](std::int64_t row, const RowResult& result) {
    for (std::int64_t d = 0; d < spec.width(); ++d) outputs.at(Role::y).set(row * spec.width() + d, result.y[d]);
    if (spec.has(Role::lse)) outputs.at(Role::lse).set(row, result.lse);
  });
  return outputs;
}

Verdict judge(const OpSpec& spec, const HostTensors& inputs, const HostTensors& outputs, const RowFilter& wanted) {
  Verdict verdict;
  const auto include = [&](Role role, std::int64_t index, double want) {
    const HostTensor& got = outputs.at(role);
    verdict[role].include(index, output_deviation(got.dtype, got.get(index), want));
  };
  Problem(spec, inputs).solve(wanted, [&](std::int64_t row, const RowResult& result) {
    for (std::int64_t d = 0; d < spec.width(); ++d) include(Role::y, row * spec.width() + d, result.y[d]);
    if (spec.has(Role::lse)) include(Role::lse, row, result.lse);
  });
  return verdict;
}

constexpr Reference kReference{compute, judge};

}  // namespace

constinit const Reference& reference = kReference;

}  // namespace fusejit::tools::attention
