#include "tools/models/layer_ops.hpp"

#include <array>

namespace fusejit::tools {
namespace {

using namespace detail;

constexpr auto kTransformersActivations = std::to_array<std::pair<std::string_view, Activation>>({
    {"gelu", Activation::gelu},
    {"gelu_python", Activation::gelu},
    {"gelu_accurate", Activation::gelu_tanh},
    {"gelu_fast", Activation::gelu_tanh},
    {"gelu_new", Activation::gelu_tanh},
    {"gelu_python_tanh", Activation::gelu_tanh},
    {"gelu_pytorch_tanh", Activation::gelu_tanh},
    {"quick_gelu", Activation::quick_gelu},
    {"relu", Activation::relu},
    {"relu2", Activation::relu2},
    {"sigmoid", Activation::sigmoid},
    {"silu", Activation::silu},
    {"swish", Activation::silu},
});

}  // namespace

std::optional<Activation> activation_named(std::string_view name) {
  for (const auto& [known, activation] : kTransformersActivations) {
    if (name == known) return activation;
  }
  return std::nullopt;
}

OpSpec with_shape(OpSpec spec, const Dims& shape) {
  spec.shape = shape;
  return spec;
}

OpSpec with_width(OpSpec spec, std::int64_t width) { return with_shape(std::move(spec), {kDynamic, width}); }

OpSpec with_residual(OpSpec spec) {
  spec.tensors = spec.tensors | RoleSet{Role::residual, Role::residual_out};
  return spec;
}

OpSpec with_rope(OpSpec spec, const Rope& rope) {
  spec.rope = rope;
  spec.tensors = spec.tensors | RoleSet{Role::cos, Role::sin, Role::positions};
  return spec;
}

OpSpec cache_write(const HeadSizes& heads) {
  return {.kind = OpKind::qkv,
          .shape = {kDynamic, heads.queries, heads.width},
          .tensors = {Role::slots, Role::k_cache, Role::v_cache},
          .kv_heads = heads.keys};
}

void add_before_product(ModelOps& ops, const std::string& name, const OpSpec& spec) {
  ops.add(name, spec);
  for (const auto& [format, quant] : ops.product_inputs()) {
    if (spec.shape[spec.shape.rank() - 1] / (spec.gated ? 2 : 1) % group_of(quant) != 0) continue;
    OpSpec quantizing = spec;
    Quant& its_quant = quantizing.quant.emplace(quant);
    quantizing.tensors.add(Role::static_scale, quant.mode == QuantMode::nvfp4);
    // Such an op's rows are heads, where the product's are tokens. Only in this layout is that all the same.
    if (spec.shape.rank() > 2) its_quant.scale_layout = ScaleLayout::row_major;
    ops.add(fmt::format("{}.{}", name, format), quantizing);

    if (name != "moe.glu" || quant.mode != QuantMode::per_group) continue;
    if (quant.scale_layout == ScaleLayout::column_major) its_quant.scale_layout = ScaleLayout::column_major_batched;
    quantizing.tensors.add(Role::row_counts);
    ops.add(fmt::format("moe.batched_glu.{}", format), with_shape(quantizing, {kDynamic, kDynamic, spec.shape[1]}));
  }
}

void add_hidden_norms(ModelOps& ops, const OpSpec& norm, std::int64_t width) {
  add_before_product(ops, "norm", with_width(norm, width));
  add_before_product(ops, "add_norm", with_residual(with_width(norm, width)));
}

void add_glu(ModelOps& ops, const std::string& name, std::optional<Activation> activation, std::int64_t width) {
  if (!activation || width == 0) return;
  add_before_product(ops, name,
                     with_width({.kind = OpKind::activation, .activation = *activation, .gated = true}, 2 * width));
}

void add_gated_mlp(ModelOps& ops, std::optional<Activation> activation, std::int64_t width) {
  if (!activation || width == 0) return;
  add_glu(ops, "mlp.glu", activation, width);
  add_before_product(
      ops, "mlp.gate",
      with_width({.kind = OpKind::activation, .tensors = {Role::gate}, .activation = *activation}, width));
}

void add_plain_mlp(ModelOps& ops, std::optional<Activation> activation) {
  if (!activation) return;
  ops.add("mlp.activation", with_width({.kind = OpKind::activation, .activation = *activation}, kDynamic));
}

}  // namespace fusejit::tools
