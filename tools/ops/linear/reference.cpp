// docs/linear.md in float64. No output shows the rounded result of the norm, so each such value carries how far its
// rounding may have gone the other way, and y may be off by as much as those add up to.
#include <mutex>

#include "runtime/support/integers.hpp"
#include "runtime/support/parallel.hpp"
#include "tools/ops/family.hpp"
#include "tools/ops/linear/weights.hpp"
#include "tools/reference/activations.hpp"
#include "tools/reference/experts.hpp"
#include "tools/reference/settler.hpp"

namespace fusejit::tools::linear {
namespace {

using detail::linear::Gating;

struct Value {
  double nominal = 0;
  double slack = 0;
};

// f32 arithmetic leaves `value` uncertain by `noise` more. Only a rounding to 16 bits makes that show.
Value rounded(DType dtype, Value value, double noise) {
  const double nominal = round_to(dtype, value.nominal);
  if (size_of(dtype) != 2 || !std::isfinite(nominal)) return {nominal, value.slack};
  const double reach = value.slack + noise;
  return {nominal,
          std::max(round_to(dtype, value.nominal + reach) - nominal, nominal - round_to(dtype, value.nominal - reach))};
}

class Evaluator {
 public:
  // With `results`, the outputs are written there. Otherwise those in `got` are judged.
  Evaluator(const OpSpec& spec, const HostTensors& inputs, const HostTensors& got, HostTensors* results)
      : spec_(spec), scalars_(default_scalars(spec)), inputs_(inputs), got_(got), results_(results) {}

  Verdict evaluate(const RowFilter& wanted) {
    constexpr std::int64_t kProductsPerJob = 1 << 22;
    const std::int64_t slots_in_x = detail::linear::sums_experts(spec_) ? spec_.experts_per_token : 1;
    for (std::int64_t row = 0; row < inputs_.at(Role::x).count() / spec_.width() / slots_in_x; ++row) {
      if (!wanted || wanted(row)) add_row(row);
    }
    std::ranges::sort(terms_, {}, &Term::expert);
    const std::int64_t outputs = detail::linear::outputs_of(spec_);
    const std::int64_t share = kProductsPerJob / ((std::ssize(terms_) + 1) * spec_.width()) + 1;
    detail::parallel_for(y_rows_.empty() ? 0 : detail::divide_up(outputs, share), 0, [&](std::size_t job) {
      Accuracy accuracy;
      const std::int64_t first = static_cast<std::int64_t>(job) * share;
      for (std::int64_t output = first; output < std::min(first + share, outputs); ++output) {
        settle_output(output, accuracy);
      }
      const std::scoped_lock lock(mutex_);
      verdict_[Role::y].merge(accuracy);
    });
    return verdict_;
  }

 private:
  using Row = std::vector<Value>;

  // A row of x times the weights of one expert, which goes into a row of y.
  struct Term {
    std::size_t x_row;  // these two index the lists below
    std::size_t y_row;
    std::int64_t expert;
    double weight;
  };

  void add_row(std::int64_t row) {
    const bool sums = detail::linear::sums_experts(spec_);
    const std::int64_t slots = std::max<std::int64_t>(spec_.experts_per_token, 1);
    for (std::int64_t pair = row * slots; pair < (row + 1) * slots; ++pair) {
      if (sums || pair == row * slots) x_rows_.push_back(before_product(sums ? pair : row));
      if (!sums || pair == row * slots) y_rows_.push_back(sums ? row : pair);
      const std::int64_t expert = spec_.has(Role::experts) ? expert_of(spec_, inputs_, pair) : 0;
      if (expert < 0) continue;
      terms_.push_back({x_rows_.size() - 1, y_rows_.size() - 1, expert, sums ? input(Role::expert_weights, pair) : 1});
    }
  }

  [[nodiscard]] double input(Role role, std::int64_t index) const {
    return spec_.has(role) ? inputs_.at(role).get(index) : 0;
  }

  // Returns what the output holds.
  double settle(Role role, std::int64_t index, Value want, Accuracy& accuracy) const {
    if (results_ != nullptr) results_->at(role).set(index, want.nominal);
    const HostTensor& tensor = got_.at(role);
    accuracy.include(index, output_deviation(tensor.dtype, tensor.get(index), want.nominal, want.slack));
    return tensor.get(index);
  }

  void normalize(Row& row, bool centers) const {
    const auto count = static_cast<double>(row.size());
    double mean = 0;
    for (const Value& value : row) mean += centers ? value.nominal / count : 0;
    Value variance{scalars_.eps};
    for (const Value& value : row) {
      const double deviation = std::abs(value.nominal - mean);
      variance.nominal += deviation * deviation / count;
      variance.slack += (2 * deviation + value.slack) * value.slack / count;
    }
    const double factor = 1 / std::sqrt(variance.nominal);
    for (Value& value : row) {
      value.nominal = (value.nominal - mean) * factor;
      value.slack = value.slack * factor + std::abs(value.nominal) * variance.slack / variance.nominal;
    }
  }

  void scale(Row& row, Role weight, bool has_bias) const {
    for (std::int64_t k = 0; Value& value : row) {
      const double factor = spec_.has(weight) ? scalars_.weight_offset + input(weight, k) : 1;
      const double noise = kNoise * ((std::abs(value.nominal) + 1) * std::abs(factor) + (has_bias ? 1 : 0));
      value = rounded(
          spec_.dtype,
          {value.nominal * factor + (has_bias ? input(Role::norm_bias, k) : 0), value.slack * std::abs(factor)}, noise);
      ++k;
    }
  }

  Row before_product(std::int64_t number) {
    const std::int64_t first = number * spec_.width();
    Row row(spec_.width());
    for (std::int64_t k = 0; k < spec_.width(); ++k) row[k] = {input(Role::x, first + k)};
    if (spec_.norm_kind == NormKind::none) return row;
    if (spec_.has(Role::input_norm_weight)) {
      normalize(row, false);
      scale(row, Role::input_norm_weight, false);
    }
    for (std::int64_t k = 0; spec_.has(Role::residual) && k < spec_.width(); ++k) {
      const double added = round_to(DType::f32, scalars_.residual_alpha) * input(Role::residual, first + k);
      const Value sum{round_to(DType::f32, row[k].nominal + added), row[k].slack};
      row[k] = rounded(dtype_of(spec_, Role::residual), sum, 0);
      if (spec_.has(Role::residual_out)) {
        row[k] = {settle(Role::residual_out, first + k, row[k], verdict_[Role::residual_out])};
      }
    }
    normalize(row, spec_.norm_kind == NormKind::layer);
    if (spec_.round_before_weight) {
      for (Value& value : row) value = rounded(spec_.dtype, value, kNoise * (std::abs(value.nominal) + 1));
    }
    scale(row, Role::norm_weight, spec_.has(Role::norm_bias));
    return row;
  }

  // For each term. `column` counts through all the weights.
  [[nodiscard]] std::vector<Value> products(std::int64_t column) const {
    const auto* source = detail::linear::kWeightRows.begin();
    for (; column >= spec_.*source->columns; ++source) column -= spec_.*source->columns;
    const std::int64_t columns = spec_.*source->columns;
    std::vector<double> values;
    std::vector<Value> sums;
    for (std::int64_t expert = -1; const Term& term : terms_) {
      if (term.expert != expert) read_column(spec_, inputs_, *source, term.expert, column, values);
      expert = term.expert;
      const Row& row = x_rows_[term.x_row];
      Value sum{input(source->bias, expert * columns + column)};
      for (std::size_t k = 0; k < values.size(); ++k) {
        sum = {sum.nominal + row[k].nominal * values[k], sum.slack + row[k].slack * std::abs(values[k])};
      }
      sums.push_back(sum);
    }
    return sums;
  }

  void settle_output(std::int64_t output, Accuracy& accuracy) const {
    const std::int64_t outputs = detail::linear::outputs_of(spec_);
    const bool interleaved = detail::linear::gating_of(spec_) == Gating::interleaved;
    const std::vector<Value> firsts = products(interleaved ? 2 * output : output);
    const std::vector<Value> ups = spec_.gated ? products(interleaved ? 2 * output + 1 : outputs + output) : firsts;
    std::vector<Value> wants(y_rows_.size());
    for (std::size_t i = 0; i < terms_.size(); ++i) {
      const auto result = [&](int first_lean, int up_lean) {
        const auto leaning = [](Value value, int lean) { return value.nominal + (lean != 0 ? lean * value.slack : 0); };
        const double first = leaning(firsts[i], first_lean);
        return spec_.gated ? gated(spec_.activation, scalars_, first, leaning(ups[i], up_lean))
                           : activate(spec_.activation, first);
      };
      Value want{result(0, 0)};
      for (const int corner : {0, 1, 2, 3}) {
        want.slack = std::fmax(want.slack, std::abs(result(corner % 2 * 2 - 1, corner / 2 * 2 - 1) - want.nominal));
      }
      Value& sum = wants[terms_[i].y_row];
      sum = {sum.nominal + terms_[i].weight * want.nominal, sum.slack + want.slack};
    }
    for (std::size_t i = 0; i < wants.size(); ++i) {
      const std::int64_t index = y_rows_[i] * outputs + output;
      settle(Role::y, index, {wants[i].nominal + input(Role::y_residual, index), wants[i].slack}, accuracy);
    }
  }

  const OpSpec& spec_;
  const detail::Scalars scalars_;
  const HostTensors& inputs_;
  const HostTensors& got_;
  HostTensors* results_;
  std::vector<Row> x_rows_;           // as they enter the product
  std::vector<std::int64_t> y_rows_;  // their numbers
  std::vector<Term> terms_;           // by expert
  std::mutex mutex_;
  Verdict verdict_;
};

HostTensors compute(const OpSpec& spec, const HostTensors& inputs) {
  HostTensors outputs = zero_outputs(spec, inputs);
  Evaluator(spec, inputs, outputs, &outputs).evaluate(nullptr);
  return outputs;
}

Verdict judge(const OpSpec& spec, const HostTensors& inputs, const HostTensors& outputs, const RowFilter& wanted) {
  return Evaluator(spec, inputs, outputs, nullptr).evaluate(wanted);
}

constexpr Reference kReference{compute, judge};

}  // namespace

constinit const Reference& reference = kReference;

}  // namespace fusejit::tools::linear
