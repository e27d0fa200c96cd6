// docs/ops.md in float64, one unit at a time.
#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <mutex>
#include <vector>

#include "runtime/support/integers.hpp"
#include "runtime/support/parallel.hpp"
#include "tools/ops/rows/combining.hpp"
#include "tools/ops/rows/problem.hpp"
#include "tools/reference/activations.hpp"
#include "tools/reference/scales.hpp"

namespace fusejit::tools::rows {
namespace {

using i64 = std::int64_t;

// Works through units (rows, groups or strided lines), one at a time.
class Evaluator {
 public:
  explicit Evaluator(const Problem& problem)
      : problem_(problem),
        spec_(problem.spec),
        sizes_(problem.sizes),
        settler_(spec_, problem.scalars, problem.tensors, problem.results) {}

  // The first norm's factor decides which way its results round, and no output shows it. So a unit is right if it is
  // right for some f32 number near that factor.
  void evaluate(i64 unit) {
    constexpr int kMostSteps = 32;
    locate(unit);
    if (!spec_.has(Role::input_norm_weight) || problem_.results != nullptr || size_of(spec_.dtype) != 2) {
      evaluate(unit, 0);
      return;
    }
    auto& accuracies = settler_.accuracies;
    const auto before = accuracies;
    for (int attempt = 0; attempt <= 2 * kMostSteps; ++attempt) {
      accuracies = {};
      evaluate(unit, attempt % 2 == 0 ? -attempt / 2 : (attempt + 1) / 2);
      if (std::ranges::all_of(accuracies, [](const Accuracy& found) { return found.worst.share <= 1; })) break;
    }
    for (std::size_t i = 0; i < before.size(); ++i) {
      if (before[i].count > 0) accuracies[i].merge(before[i]);
    }
  }

  [[nodiscard]] const Accuracy& accuracy_of(Role role) const { return settler_.accuracies[detail::index_of(role)]; }

 private:
  struct Element {
    i64 index;
    i64 channel;
    double h;
  };

  void evaluate(i64 unit, int first_factor_steps) {
    for (Element& element : elements_) {
      element.h = round_to(arithmetic(), first_value(element) + input(Role::input_bias, element));
    }
    if (spec_.has(Role::input_norm_weight)) normalize_input(first_factor_steps);
    for (Element& element : elements_) {
      element.h = add(element);
      if (spec_.gate_before_norm) element.h = gate(input(Role::gate, element), element.h);
    }
    if (has_norm(spec_)) reduce(unit);
    const auto count = static_cast<i64>(elements_.size()) / (spec_.gated ? 2 : 1);
    if (problem_.after && problem_.after->amax) settle_expressed_scale(*problem_.after, count, unit);
    if (!spec_.quantizes_dynamically()) {
      write(0, count, input(Role::static_scale));
    } else if (const int group = spec_.scale_group(); group == 0) {
      write(0, count, settle_scale(0, count, unit));
    } else {
      for (i64 first = 0; first < count; first += group) {
        write(first, group, settle_scale(first, group, (unit * count + first) / group));
      }
    }
  }

  void locate(i64 unit) {
    outer_ = unit / problem_.units_per_outer();
    const i64 part = unit % problem_.units_per_outer();
    const i64 width = sizes_.channels / std::max<i64>(spec_.groups, 1);
    const i64 first_channel = problem_.strided() ? 0 : part * width;
    const i64 first_position = problem_.strided() ? part : 0;
    const i64 positions = problem_.strided() ? 1 : sizes_.spatial;
    const i64 sample = outer_ * sizes_.channels * sizes_.spatial;
    elements_.clear();
    for (i64 i = 0; i < width * positions; ++i) {
      const i64 channel = first_channel + (sizes_.channels_last ? i % width : i / positions);
      const i64 position = first_position + (sizes_.channels_last ? i / width : i % positions);
      elements_.push_back(
          {sample + (sizes_.channels_last ? position * sizes_.channels + channel : channel * sizes_.spatial + position),
           channel, 0});
    }
  }

  [[nodiscard]] double input(Role role, const Element& element = {}) const {
    if (!spec_.has(role)) return neutral_value(role);
    const HostTensor& tensor = problem_.tensor(role);
    if (detail::row_of(role).extent == detail::Extent::one) return tensor.get(0);
    if (detail::kParameters.has(role)) {
      const i64 head = spec_.per_head_params ? outer_ % problem_.shape[problem_.shape.rank() - 2] : 0;
      return tensor.get(head * sizes_.channels + element.channel);
    }
    if (operand_kind(spec_, role) == OperandKind::per_row) return tensor.get(broadcast_row(tensor.shape));
    if (broadcasting(spec_).has(role)) {
      return tensor.get(broadcast_row(tensor.shape) * sizes_.channels + element.channel);
    }
    if (!per_channel(spec_).has(role)) return tensor.get(element.index);
    return tensor.get((spec_.residual_broadcast == ResidualBroadcast::channel ? 0 : outer_ * sizes_.channels) +
                      element.channel);
  }

  [[nodiscard]] i64 broadcast_row(const Dims& shape) const {
    i64 row = 0;
    i64 stride = 1;
    i64 rest = outer_;
    for (int axis = spec_.kind == OpKind::group_norm ? 0 : channels_of(spec_).first - 1; axis >= 0; --axis) {
      const i64 size = axis < shape.rank() ? shape[axis] : 1;
      row += rest % problem_.shape[axis] % size * stride;
      rest /= problem_.shape[axis];
      stride *= size;
    }
    return row;
  }

  // The terms of `before` or `after`. The latter's amax and scale are the row's latest.
  [[nodiscard]] std::vector<Number> terms_of(const detail::Expression& expression, const Element& element, double value,
                                             bool knows_scale = false) const {
    return evaluate_terms(expression, [&](int number, std::span<const Number> /*arguments*/) -> std::optional<Number> {
      const detail::Term& term = expression.terms[number];
      if (knows_scale && number == expression.scale) return scale_;
      if (term.kind == detail::Term::Kind::value) return round_to(term.dtype, value);
      if (term.kind == detail::Term::Kind::amax) return round_to(term.dtype, amax_);
      return term.kind == detail::Term::Kind::tensor ? std::optional(input(term.role, element)) : std::nullopt;
    });
  }

  double first_value(const Element& element) {
    const double x = input(Role::x, element);
    if (!problem_.before) return x;
    const auto h = static_cast<double>(terms_of(*problem_.before, element, x)[problem_.before->result]);
    if (!spec_.before_gives_h() || !spec_.has(Role::residual_out)) return h;
    return settler_.settle(Role::residual_out, element.index, [h](Lean) { return h; });
  }

  void settle_expressed_scale(const detail::Expression& after, i64 count, i64 unit) {
    const int argument = after.terms[after.amax.value_or(0)].arguments[0];
    const auto largest = [&](Lean lean) {
      double found = 0;
      for (i64 i = 0; i < count && !std::isnan(found); ++i) {
        const Number value = terms_of(after, elements_[i], finished(i, lean))[argument];
        found = std::max(std::abs(static_cast<double>(value)), found);
      }
      return found;
    };
    const double step =
        size_of(after.terms[argument].dtype) == 2 ? tolerance_of(after.terms[argument].dtype).relative : 0;
    scale_ = settler_.settle(Role::scale, unit, [&](Lean lean) {
      amax_ = largest(lean) * (1 + lean.normalized * kNoise + lean.mean * step);
      return static_cast<double>(terms_of(after, elements_[0], 0)[after.scale]);
    });
    amax_ = largest({});
  }

  // Where no output shows a rounded h, h is taken in the arithmetic that the op is defined to use.
  [[nodiscard]] DType arithmetic() const {
    const bool shown = spec_.has(Role::residual_out) && !spec_.has(Role::input_norm_weight);
    return problem_.results != nullptr || shown ? DType::f64 : spec_.real_dtype();
  }

  // `steps` moves the factor by so many f32 numbers.
  void normalize_input(int steps) {
    long double squares = 0;
    for (const Element& element : elements_) squares += element.h * element.h;
    const double mean_square =
        static_cast<double>(squares) / static_cast<double>(std::max<std::size_t>(elements_.size(), 1));
    double factor = round_to(arithmetic(), 1 / std::sqrt(mean_square + problem_.scalars.eps));
    if (steps != 0) factor = std::bit_cast<float>(std::bit_cast<int>(static_cast<float>(factor)) + steps);
    const auto real = [&](double value) { return round_to(arithmetic(), value); };
    for (Element& element : elements_) {
      const double weight = real(real(spec_.weight_offset) + real(input(Role::input_norm_weight, element)));
      element.h = round_to(spec_.dtype, real(real(element.h * factor) * weight));
    }
  }

  double add(const Element& element) {
    double h = round_to(arithmetic(), element.h * input(Role::x_gate, element));
    if (!spec_.has(Role::residual)) return h;
    h = round_to(arithmetic(), h + round_to(arithmetic(), spec_.residual_alpha) * input(Role::residual, element));
    if (!spec_.has(Role::residual_out)) return round_to(dtype_of(spec_, Role::residual), h);
    return settler_.settle(Role::residual_out, element.index, [h](Lean) { return h; });
  }

  void reduce(i64 unit) {
    const auto count = static_cast<long double>(std::max<std::size_t>(elements_.size(), 1));
    long double sum = 0;
    for (const Element& element : elements_) sum += element.h;
    mean_ = is_centering(spec_) ? static_cast<double>(sum / count) : 0;
    long double squares = 0;
    for (const Element& element : elements_) squares += (element.h - mean_) * (element.h - mean_);

    const double eps = problem_.scalars.eps;
    const auto spread = static_cast<double>(spec_.kind == OpKind::l2_norm ? squares : squares / count);
    const double norm = spec_.eps_mode == EpsMode::clamp ? std::max(std::sqrt(spread), eps) : std::sqrt(spread + eps);
    rstd_ = 1 / norm;
    for (const auto& [role, value] :
         {std::pair{Role::mean, mean_}, {Role::variance, spread}, {Role::rstd, rstd_}, {Role::norm, norm}}) {
      if (spec_.has(role)) settler_.settle(role, unit, [want = value](Lean) { return want; });
    }
  }

  [[nodiscard]] double affine(const Element& element, Lean lean) const {
    const auto rounded = [&](bool rounds, double value, double noise) {
      return rounds ? round_to(spec_.dtype, value + noise * kNoise) : value;
    };
    double v = (element.h - rounded(spec_.round_stats, mean_, lean.mean * (std::abs(mean_) + 1))) *
               rounded(spec_.round_stats, rstd_, lean.rstd * rstd_);
    v = rounded(spec_.round_before_weight, v, lean.normalized * (std::abs(v) + 1));
    v = v * ((spec_.has(Role::weight) ? spec_.weight_offset : 0) + input(Role::weight, element)) +
        input(Role::bias, element);
    return v * (1 + input(Role::mod_scale, element)) + input(Role::mod_shift, element);
  }

  [[nodiscard]] double rotated(i64 i, Lean lean) const {
    const double v = affine(elements_[i], lean);
    if (!spec_.rope) return v;
    const auto [style, width, head, dims, offset, full_tables] = problem_.rotation;
    const auto table_row = [&](Role table) {
      const HostTensor& picker = problem_.tensor(spec_.has(Role::positions) ? Role::positions : table);
      const i64 row = broadcast_row(picker.shape);
      return spec_.has(Role::positions) ? picker.get(row) : static_cast<double>(row);
    };
    if (const double row = table_row(Role::cos);
        spec_.has(Role::positions) && (row < 0 || row >= static_cast<double>(problem_.tensor(Role::cos).shape[0]))) {
      return std::numeric_limits<double>::quiet_NaN();
    }
    const i64 in_run = i % head - offset;
    if (in_run < 0 || in_run >= dims) return v;

    const bool half = style == RopeStyle::half;
    const i64 pair = half ? in_run % (dims / 2) : in_run / 2;
    const i64 distance = half ? dims / 2 : 1;
    const bool is_first = in_run / distance % 2 == 0;
    const i64 entry = full_tables ? in_run : pair;
    const auto angle = [&](Role table) {
      return problem_.tensor(table).get(static_cast<i64>(table_row(table)) * problem_.rotation.table_width() + entry);
    };
    const double other =
        affine(elements_[is_first ? i + distance : i - distance], {lean.mean, lean.rstd, lean.partner});
    return v * angle(Role::cos) + (is_first ? -other : other) * angle(Role::sin);
  }

  [[nodiscard]] double gate(double by, double v) const { return gated(spec_.activation, problem_.scalars, by, v); }

  [[nodiscard]] double activated(i64 i, Lean lean) const {
    if (spec_.gate_layout == GateLayout::interleaved) return gate(rotated(2 * i, lean), rotated(2 * i + 1, lean));
    const double v = rotated(i, lean);
    if (spec_.gated) return gate(v, rotated(i + sizes_.channels / 2, lean));
    if (spec_.gate_before_norm) return v;
    return spec_.has(Role::gate) ? gate(input(Role::gate, elements_[i]), v) : activate(spec_.activation, v);
  }

  [[nodiscard]] double finished(i64 i, Lean lean) const {
    return problem_.epilogue ? problem_.epilogue(activated(i, lean)) : activated(i, lean);
  }

  [[nodiscard]] double result(i64 i, Lean lean) const {
    const double v = finished(i, lean);
    if (!problem_.after) return v;
    const detail::Expression& after = *problem_.after;
    const double leaning = v + lean.rstd * kNoise * (std::abs(v) + 1);
    return static_cast<double>(terms_of(after, elements_[i], leaning, after.amax.has_value())[after.result]);
  }

  // NaN if one of the values is.
  [[nodiscard]] double largest_magnitude(i64 first, i64 count, Lean lean) const {
    double amax = 0;
    for (i64 i = first; i < first + count; ++i) {
      const double v = result(i, lean);
      if (std::isnan(v)) return v;
      amax = std::fmax(amax, std::abs(v));
    }
    return amax;
  }

  // Returns what a code of 1 stands for.
  double settle_scale(i64 first, i64 count, i64 index) {
    if (spec_.has_block_format()) {
      return input(Role::static_scale) *
             settler_.settle(Role::scale, index, [&](Lean lean) { return largest_magnitude(first, count, lean); });
    }
    const Quant& quant = spec_.quant.value();
    const double held = settler_.settle(Role::scale, index, [&](Lean lean) {
      const double amax = std::min(largest_magnitude(first, count, lean), input(Role::amax_limit));
      const double scale = std::max(amax, 1e-10) / detail::format_of(quant.dtype).limit;
      // packed_ue8m0 keeps only the exponent field, in which a NaN reads as infinity.
      if (std::isnan(scale) && quant.scale_layout == ScaleLayout::packed_ue8m0) return HUGE_VAL;
      return quant.power_of_two ? std::exp2(std::ceil(std::log2(scale * (1 + lean.normalized * kNoise)))) : scale;
    });
    return std::isinf(held) && std::isnan(largest_magnitude(first, count, {})) ? std::nan("") : held;
  }

  void write(i64 first, i64 count, double scale) {
    settler_.use_scale(scale);
    for (i64 i = first; i < first + count; ++i) {
      const i64 index = spec_.gated ? outer_ * sizes_.channels / 2 + i : elements_[i].index;
      const auto want = [&](Lean lean) { return result(i, lean); };
      if (spec_.has(Role::y_unquantized)) settler_.settle(Role::y_unquantized, index, want);
      settler_.settle(Role::y, index, [&](Lean lean) {
        if (scale == 0 && spec_.has_block_format()) return 0.0;
        return spec_.quant ? want(lean) * problem_.scalars.multiplier / scale : want(lean);
      });
    }
  }

  const Problem& problem_;
  const OpSpec& spec_;
  const Sizes& sizes_;
  Settler settler_;
  std::vector<Element> elements_;
  i64 outer_ = 0;
  double mean_ = 0;
  double rstd_ = 1;
  double amax_ = 0;  // these two are those of `after`
  double scale_ = 0;
};

Verdict evaluate(const Problem& problem) {
  constexpr i64 kElementsPerJob = 1 << 16;
  const i64 units = problem.sizes.outer * problem.units_per_outer();
  const i64 jobs = std::min(units, problem.sizes.elements() / kElementsPerJob + 1);
  Verdict verdict;
  std::mutex mutex;
  detail::parallel_for(jobs, 0, [&](std::size_t job) {
    Evaluator evaluator(problem);
    const i64 share = detail::divide_up(units, jobs);
    for (i64 unit = static_cast<i64>(job) * share; unit < std::min(units, static_cast<i64>(job + 1) * share); ++unit) {
      if (problem.wanted(unit)) evaluator.evaluate(unit);
    }
    const std::scoped_lock lock(mutex);
    for (const Role role : problem.spec.tensors.among(detail::kOutputs)) {
      if (const Accuracy& part = evaluator.accuracy_of(role); part.count > 0) {
        verdict[role].merge(part);
      }
    }
  });
  return verdict;
}

HostTensors compute(const OpSpec& spec, const HostTensors& inputs) {
  if (combines(spec)) return compute(after_combining(spec), combined_inputs(spec, inputs));
  const Dims& x_shape = inputs.at(Role::x).shape;
  HostTensors outputs;
  for (const Role role : spec.tensors.among(detail::kOutputs)) {
    outputs[role] = role == Role::scale ? zero_plain_scales(spec, x_shape)
                                        : HostTensor(dtype_of(spec, role), shape_of(spec, role, x_shape));
  }
  Problem problem(spec, inputs, outputs, nullptr);
  problem.results = &outputs;
  evaluate(problem);
  if (spec.has(Role::scale)) outputs[Role::scale] = stored_scales(spec, x_shape, outputs[Role::scale]);
  return outputs;
}

Verdict judge(const OpSpec& spec, const HostTensors& inputs, const HostTensors& outputs, const RowFilter& wanted) {
  if (combines(spec)) return judge(after_combining(spec), combined_inputs(spec, inputs), outputs, wanted);
  Problem problem(spec, inputs, outputs, wanted);
  if (!spec.has(Role::scale)) return evaluate(problem);

  const HostTensor& stored = outputs.at(Role::scale);
  const HostTensor plain = plain_scales(spec, problem.shape, stored);
  problem.tensors[detail::index_of(Role::scale)] = &plain;
  Verdict verdict = evaluate(problem);
  const std::string clean = stored_scales(spec, problem.shape, plain).bytes;
  if (const auto dirty = std::ranges::mismatch(stored.bytes, clean).in1; dirty != stored.bytes.end()) {
    verdict[Role::scale].include(dirty - stored.bytes.begin(),
                                 value_deviation(static_cast<std::uint8_t>(*dirty), 0, {0, 0}));
  }
  return verdict;
}

constexpr Reference kReference{compute, judge};

}  // namespace

constinit const Reference& reference = kReference;

}  // namespace fusejit::tools::rows
