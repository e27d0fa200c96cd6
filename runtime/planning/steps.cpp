#include "runtime/planning/steps.hpp"

#include <fmt/core.h>

#include "runtime/planning/code.hpp"
#include "runtime/spec/shapes.hpp"

namespace fusejit::detail {
namespace {

using kernels::Norm;

template <Norm Kind = Norm{}>
Reduction reduction_of(const OpSpec& spec, Norm norm) {
  if constexpr (index_of(Kind) + 1 < kNames<Norm>.size()) {
    if (norm != Kind) return reduction_of<static_cast<Norm>(index_of(Kind) + 1)>(spec, norm);
  }
  const auto in = []<class Real>(Real /*any*/) {
    return Reduction{sizeof(kernels::NormPart<Real, Kind>), sizeof(kernels::Normalizer<Real, Kind>),
                     subtracts_mean(Kind)};
  };
  return spec.real_dtype() == DType::f64 ? in(double{}) : in(float{});
}

Step normalize_step(const OpSpec& spec, Norm norm) {
  const std::string_view statistics = spec.round_stats ? "rounded" : "exact";
  return {"normalize", fmt::format("Normalize<Config, Norm::{}, Statistics::{}>", name_of(norm), statistics),
          reduction_of(spec, norm)};
}

// One of the types in access/scales.cuh.
std::string scales_type(const OpSpec& spec) {
  switch (spec.scale_layout()) {
    case ScaleLayout::row_major:
    case ScaleLayout::column_major:
      return "StridedScales";
    case ScaleLayout::swizzled:
      return fmt::format("SwizzledScales<{}>", scales_in_row(spec));
    case ScaleLayout::column_major_batched:
      return fmt::format("BatchedScales<{}>", scales_in_row(spec));
    case ScaleLayout::packed_ue8m0:
      return fmt::format("PackedScales<{}>", scales_in_row(spec));
  }
  refuse_unnamed(spec.scale_layout());
}

Reduction peak_reduction(const OpSpec& spec) {
  const int bytes = spec.real_dtype() == DType::f64 ? sizeof(kernels::Peak<double>) : sizeof(kernels::Peak<float>);
  return {.part_bytes = bytes};
}

Step quantize_step(const OpSpec& spec, const Quant& quant) {
  const std::string rules =
      fmt::format("Scales::{}, Ties::{}", quant.power_of_two ? "powers_of_two" : "any", name_of(quant.round));
  const auto in_blocks = [&](const std::string& format) {
    return Step{"quantize_blocks", fmt::format("QuantizeBlocks<Config, {}, {}>", format, scales_type(spec))};
  };
  switch (quant.mode) {
    case QuantMode::static_:
      return {"quantize", fmt::format("Quantize<Config, ScaleSpan::tensor, 0, {}>", rules)};
    case QuantMode::per_token:
      return {"quantize", fmt::format("QuantizeRow<Config, {}>", rules), peak_reduction(spec)};
    case QuantMode::per_group:
      return {"quantize", fmt::format("Quantize<Config, ScaleSpan::group, {}, {}, {}>", quant.group_size, rules,
                                      scales_type(spec))};
    case QuantMode::mx:
      return in_blocks(fmt::format("Mx<Config, Exponent::{}>", name_of(quant.scale_rounding)));
    case QuantMode::nvfp4:
      return in_blocks("Nvfp4<Config>");
  }
  refuse_unnamed(quant.mode);
}

Step gate_step(const OpSpec& spec) {
  return {"gate", fmt::format("Gate<Config, activations::{}, Bounds::{}>", name_of(spec.activation),
                              spec.clamps_gate() ? "clamped" : "none")};
}

// Adds their code to the pipeline.
std::vector<Step> expression_steps(const OpSpec& spec, Site site, std::optional<DType> stored, Pipeline& pipeline) {
  if (text_at(spec, site).empty()) return {};
  const Expression expression = expression_of(spec, site);
  const int first_number = pipeline.numbers;
  pipeline.numbers += static_cast<int>(std::ranges::count(expression.terms, Term::Kind::number, &Term::kind));
  const std::string_view name = site == Site::before ? "Before" : "After";
  const Step step{"express", fmt::format("Express<Config, {}, {}>", name, site == Site::before && spec.gated ? 2 : 1)};
  if (!expression.amax) {
    pipeline.code += render_code(expression, {name, expression.result, stored, {}, first_number});
    return {step};
  }
  const int kept = expression.terms[*expression.amax].arguments[0];
  pipeline.code += render_code(expression, {name, kept, {}, {}, first_number});
  pipeline.code += render_code(expression, {"Scale", expression.scale, {}, {}, first_number});
  pipeline.code += render_code(expression, {"AfterPeak", expression.result, stored, kept, first_number});
  return {step, {"express", "ExpressWithPeak<Config, AfterPeak>", peak_reduction(spec)}};
}

}  // namespace

Reduction Pipeline::norm() const {
  return stages[1].empty() ? Reduction{} : stages[1].front().reduction.value_or(Reduction{});
}

Pipeline pipeline_of(const OpSpec& spec, std::optional<Norm> norm) {
  Pipeline pipeline{.stages = {Stage{}}, .held = spec.dtype};
  const auto add = [&](Step step) {
    if (step.reduction) pipeline.stages.emplace_back();
    pipeline.stages.back().push_back(std::move(step));
  };
  const auto has_any = [&](RoleSet roles) { return spec.tensors.among(roles).any(); };

  const auto add_residual = [&] {
    if (has_any({Role::x_gate, Role::residual})) add({"residual", "Residual<Config>"});
  };

  const bool norms_first = spec.has(Role::input_norm_weight);
  const auto of_before = spec.before_gives_h() ? std::optional(dtype_of(spec, Role::residual_out)) : std::nullopt;
  std::ranges::for_each(expression_steps(spec, Site::before, of_before, pipeline), add);
  if (spec.has(Role::input_bias)) add({"input_bias", "InputBias<Config>"});
  if (!norms_first) add_residual();
  if (!pipeline.stages[0].empty()) {
    add({"hold", "Hold<Config>"});
    pipeline.held = spec.has(Role::residual) && !norms_first ? dtype_of(spec, Role::residual)
                                                             : of_before.value_or(spec.real_dtype());
  }

  if (norms_first) {
    add({"input_norm", "InputNorm<Config>", reduction_of(spec, Norm::rms)});
    add_residual();
    if (spec.has(Role::residual)) add({"round_sum", "RoundSum<Config>"});
  }
  if (pipeline.stages.size() == 1 && (!norm || spec.gate_before_norm)) pipeline.stages.emplace_back();
  if (spec.gate_before_norm) add(gate_step(spec));
  if (norm) add(normalize_step(spec, *norm));
  if (spec.round_before_weight) add({"round", "Round<Config>"});
  if (has_any({Role::weight, Role::bias})) add({"affine", "Affine<Config>"});
  if (has_any({Role::mod_scale, Role::mod_shift})) add({"modulate", "Modulate<Config>"});
  if (spec.rope) add({"rotate", "Rotate<Config>"});
  if (spec.gated || spec.has(Role::gate)) {
    if (!spec.gate_before_norm) add(gate_step(spec));
  } else if (spec.activation != Activation::none) {
    add({"activate", fmt::format("Activate<Config, activations::{}>", name_of(spec.activation))});
  }
  if (spec.epilogue) add({"epilogue", "Epilogue<Config>"});
  const auto stored = spec.quant ? std::nullopt : std::optional(dtype_of(spec, Role::y));
  std::ranges::for_each(expression_steps(spec, Site::after, stored, pipeline), add);
  if (spec.quant) add(quantize_step(spec, *spec.quant));
  add(spec.writes_fp4() ? Step{"store_fp4", "StoreFp4<Config>"} : Step{"store", "Store<Config>"});
  return pipeline;
}

}  // namespace fusejit::detail
