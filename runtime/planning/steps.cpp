#include "runtime/planning/steps.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <fusejit/common/parts.cuh>

#include "runtime/spec/shapes.hpp"

namespace fusejit::detail {
namespace {

using kernels::Norm;

template <Norm Kind>
Step normalize_as(const OpSpec& spec, std::string_view kind) {
  const auto in = []<class Real>(Real /*any*/) {
    return Reduction{sizeof(kernels::NormPart<Real, Kind>), sizeof(kernels::Normalizer<Real, Kind>),
                     subtracts_mean(Kind)};
  };
  return {"normalize",
          fmt::format("Normalize<Config, Norm::{}, Statistics::{}>", kind, spec.round_stats ? "rounded" : "exact"),
          spec.real_dtype() == DType::f64 ? in(double{}) : in(float{})};
}

// Whether x or y is as precise as the arithmetic.
bool has_fine_ends(const OpSpec& spec) {
  return std::max(size_of(spec.dtype), size_of(dtype_of(spec, Role::y))) >= size_of(spec.real_dtype());
}

std::optional<Step> normalize_step(const OpSpec& spec) {
  switch (spec.kind) {
    case OpKind::layer_norm:
    case OpKind::group_norm:
      return has_fine_ends(spec) && !spec.round_stats ? normalize_as<Norm::fine_layer>(spec, "fine_layer")
                                                      : normalize_as<Norm::layer>(spec, "layer");
    case OpKind::rms_norm:
      return normalize_as<Norm::rms>(spec, "rms");
    case OpKind::l2_norm:
      return spec.eps_mode == EpsMode::clamp ? normalize_as<Norm::l2_clamp>(spec, "l2_clamp")
                                             : normalize_as<Norm::l2>(spec, "l2");
    case OpKind::activation:
    case OpKind::add:
    case OpKind::qkv:
      return std::nullopt;
  }
  refuse_unnamed(spec.kind);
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

Step quantize_step(const OpSpec& spec, const Quant& quant) {
  const std::string rules =
      fmt::format("Scales::{}, Ties::{}", quant.power_of_two ? "powers_of_two" : "any", name_of(quant.round));
  const auto in_blocks = [&](const std::string& format) {
    return Step{"quantize_blocks", fmt::format("QuantizeBlocks<Config, {}, {}>", format, scales_type(spec))};
  };
  switch (quant.mode) {
    case QuantMode::static_:
      return {"quantize", fmt::format("Quantize<Config, ScaleSpan::tensor, 0, {}>", rules)};
    case QuantMode::per_token: {
      const bool wide = spec.real_dtype() == DType::f64;
      const int bytes = wide ? sizeof(kernels::Peak<double>) : sizeof(kernels::Peak<float>);
      return {"quantize", fmt::format("QuantizeRow<Config, {}>", rules), Reduction{.part_bytes = bytes}};
    }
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

Step input_norm_step(const OpSpec& spec) {
  return {"input_norm", "InputNorm<Config>", normalize_as<Norm::rms>(spec, "rms").reduction};
}

Step gate_step(const OpSpec& spec) {
  return {"gate", fmt::format("Gate<Config, activations::{}, Bounds::{}>", name_of(spec.activation),
                              spec.clamps_gate() ? "clamped" : "none")};
}

}  // namespace

Reduction Pipeline::norm() const {
  return stages[1].empty() ? Reduction{} : stages[1].front().reduction.value_or(Reduction{});
}

Pipeline pipeline_of(const OpSpec& spec) {
  Pipeline pipeline{.stages = {Stage{}}, .held = spec.dtype};
  const auto add = [&](Step step) {
    if (step.reduction) pipeline.stages.emplace_back();
    pipeline.stages.back().push_back(std::move(step));
  };
  const auto has_any = [&](RoleSet roles) { return spec.tensors.among(roles).any(); };

  const auto add_residual = [&] {
    if (has_any({Role::x_gate, Role::residual})) add({"residual", "Residual<Config>"});
  };
  if (spec.kind == OpKind::qkv) return {.stages = {Stage{}, Stage{}}, .held = spec.dtype};

  const bool norms_first = spec.has(Role::input_norm_weight);
  if (spec.has(Role::input_bias)) add({"input_bias", "InputBias<Config>"});
  if (!norms_first) add_residual();
  if (!pipeline.stages[0].empty()) {
    add({"hold", "Hold<Config>"});
    pipeline.held = spec.has(Role::residual) && !norms_first ? dtype_of(spec, Role::residual) : spec.real_dtype();
  }

  if (norms_first) {
    add(input_norm_step(spec));
    add_residual();
    if (spec.has(Role::residual)) add({"round_sum", "RoundSum<Config>"});
  }
  const std::optional<Step> normalize = normalize_step(spec);
  if (pipeline.stages.size() == 1 && (!normalize || spec.gate_before_norm)) pipeline.stages.emplace_back();
  if (spec.gate_before_norm) add(gate_step(spec));
  if (normalize) add(*normalize);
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
  if (spec.quant) add(quantize_step(spec, *spec.quant));
  add(spec.writes_fp4() ? Step{"store_fp4", "StoreFp4<Config>"} : Step{"store", "Store<Config>"});
  return pipeline;
}

}  // namespace fusejit::detail
