#include "runtime/spec/tensor_needs.hpp"

#include <fmt/core.h>

#include "runtime/spec/shapes.hpp"
#include "runtime/support/errors.hpp"

namespace fusejit::detail {
namespace {

// Why the op cannot have this optional tensor, or nothing.
std::string obstacle(const OpSpec& spec, Role role) {
  const auto unless = [](bool fine, std::string_view reason) { return std::string(fine ? "" : reason); };
  const std::string not_of_kind = fmt::format("does not apply to {}", name_of(spec.kind));
  const auto fp8_cache = [&](Role cache) {
    return unless(spec.has(cache) && is_code(dtype_of(spec, cache)),
                  fmt::format("needs the output {} and an fp8 cache_dtype", name_of(cache)));
  };
  const bool is_qkv = spec.kind == OpKind::qkv;
  switch (row_of(role).needs) {
    case Needs::nothing:
      return unless(!is_qkv || RoleSet{Role::x, Role::y, Role::weight}.has(role), not_of_kind);
    case Needs::residual:
      return unless(spec.has(Role::residual), "needs the input residual");
    case Needs::rows_or_groups:
      if (is_qkv) return unless(false, not_of_kind);
      return unless(unit_kind(spec) != UnitKind::column,
                    fmt::format("needs {}'s axis to be the last", name_of(spec.kind)));
    case Needs::quant:
      return unless(spec.quant.has_value(), "needs \"quant\"");
    case Needs::static_quant:
      return unless(spec.scales_each(ScaleSpan::tensor) || (spec.quant && spec.quant->mode == QuantMode::nvfp4),
                    "needs static quantization, or nvfp4");
    case Needs::dynamic_quant:
      return unless(spec.quantizes_dynamically(), "needs a quantization mode other than static");
    case Needs::f32_scales:
      return unless(spec.quantizes_dynamically() && !spec.has_block_format(),
                    "needs per_token or per_group quantization");
    case Needs::centering_norm:
      return unless(spec.subtracts_mean(), not_of_kind);
    case Needs::averaging_norm:
      return unless(spec.subtracts_mean() || spec.kind == OpKind::rms_norm, not_of_kind);
    case Needs::l2_norm:
      return unless(spec.kind == OpKind::l2_norm, not_of_kind);
    case Needs::rms_rows:
      return unless(spec.kind == OpKind::rms_norm && over_trailing_axes(spec), "needs an rms_norm over the last axes");
    case Needs::gating:
      if (spec.gated) return "cannot be combined with \"gated\", which takes the gate from x";
      return unless(key_applies("activation", spec.kind), not_of_kind);
    case Needs::batches_of_rows:
      if (is_qkv) return unless(false, not_of_kind);
      return unless(spec.shape.rank() == 3 && over_last_axis(spec),
                    "needs an op over the last axis of a shape [E, T, W]");
    case Needs::rope:
      return unless(spec.rope.has_value(), "needs \"rope\"");
    case Needs::qkv:
      return unless(is_qkv, not_of_kind);
    case Needs::cache:
      return unless(spec.tensors.among(kCaches).any(), "needs the output k_cache or v_cache");
    case Needs::value_cache:
      return unless(spec.has(Role::v_cache), "needs the output v_cache");
    case Needs::fp8_key_cache:
      return fp8_cache(Role::k_cache);
    case Needs::fp8_value_cache:
      return fp8_cache(Role::v_cache);
  }
  refuse_unnamed(row_of(role).needs);
}

}  // namespace

void check_tensor_list(const OpSpec& spec) {
  for (const Role role : spec.tensors) {
    if (const std::string reason = obstacle(spec, role); !reason.empty()) {
      refuse_key(kOutputs.has(role) ? "outputs" : "inputs", "{} {}", name_of(role), reason);
    }
  }
  if (spec.rope && spec.tensors.among(kAngles) != kAngles) refuse_key("rope", "needs the inputs cos and sin");
  for (const Role cache : spec.tensors.among(kCaches)) {
    if (!spec.has(Role::slots)) refuse_key("outputs", "{} needs the input slots", name_of(cache));
  }
  if (spec.per_head_params && !spec.tensors.among(kParameters | RoleSet{Role::k_weight}).any()) {
    refuse_key("per_head_params", "needs a parameter, such as the input weight");
  }
}

RoleSet implied_tensors(const OpSpec& spec) {
  RoleSet implied;
  for (const Role role : kImplied) implied.add(role, obstacle(spec, role).empty());
  implied.add(Role::k_out, spec.kind == OpKind::qkv && !spec.has(Role::k_cache));
  return implied;
}

}  // namespace fusejit::detail
