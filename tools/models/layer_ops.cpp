#include "tools/models/layer_ops.hpp"

#include <fmt/ranges.h>

#include <array>

namespace fusejit::tools {
namespace {

using namespace detail;

constexpr auto kActivationNames = std::to_array<std::pair<std::string_view, Activation>>({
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

void add_quantizing(ModelOps& ops, const std::string& plain_name, OpSpec spec, const ProductInput& input) {
  const std::string name = fmt::format("{}.{}", plain_name, input.name);
  const std::int64_t width = spec.shape[spec.shape.rank() - 1] / (spec.gated ? 2 : 1);
  if (const int group = group_of(input.quant); group != 0 && width % group != 0) {
    ops.leave_out(name, fmt::format("groups of {} do not divide its rows of {}", group, width));
    return;
  }
  spec.quant = input.quant;
  spec.tensors = spec.tensors | input.tensors;
  ops.add(name, spec);
}

}  // namespace

Activation activation_named(std::string_view key, std::string_view name) {
  std::vector<std::string_view> names;
  for (const auto& [known, activation] : kActivationNames) {
    if (lower_case(name) == names.emplace_back(known)) return activation;
  }
  refuse_key(key, "names the activation {}, which is not built in; those that are: {}", in_quotes(name),
             fmt::join(names, ", "));
}

Activation activation_in(const ModelOps& ops, std::string_view key) {
  return activation_named(key, ops.setting<std::string>(key));
}

bool can_pair(ModelOps& ops, const HeadSizes& heads, std::string_view names) {
  if (heads.width > 0 && heads.width % 2 == 0) return true;
  ops.leave_out(names, fmt::format("a head has {} values, which are not pairs", heads.width));
  return false;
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

OpSpec glu_of(Activation activation, std::int64_t width) {
  return with_width({.kind = OpKind::activation, .activation = activation, .gated = true}, 2 * width);
}

OpSpec cache_write(const HeadSizes& heads) {
  return {.kind = OpKind::qkv,
          .shape = {kDynamic, heads.queries, heads.width},
          .tensors = {Role::slots, Role::k_cache, Role::v_cache},
          .kv_heads = heads.keys};
}

OpSpec with_fp8_cache(OpSpec spec, bool has_values) {
  spec.cache_dtype = DType::fp8_e4m3;
  spec.tensors.add(Role::k_scale);
  spec.tensors.add(Role::v_scale, has_values);
  return spec;
}

void add_cache_write(ModelOps& ops, const std::string& name, const OpSpec& qkv) {
  ops.add(name, qkv);
  if (ops.quantization().has_fp8_cache) ops.add(name + ".fp8_cache", with_fp8_cache(qkv, qkv.has(Role::v_cache)));
}

void add_before_product(ModelOps& ops, const std::string& name, OpSpec spec, Readers readers) {
  ops.add(name, spec);
  spec.tensors.add(Role::y_unquantized, readers == Readers::product_and_residual);
  const bool rows_are_heads = spec.shape.rank() > 2;
  for (ProductInput input : ops.quantization().inputs) {
    if (rows_are_heads && input.quant.mode == QuantMode::per_token) {
      ops.leave_out(fmt::format("{}.{}", name, input.name), "its rows are heads, and a scale is for a whole token");
      continue;
    }
    // The product's rows are tokens. Only in this layout do their scales lie where those of heads do.
    if (rows_are_heads) input.quant.scale_layout = ScaleLayout::row_major;
    add_quantizing(ops, name, spec, input);
  }
}

void add_expert_glu(ModelOps& ops, const OpSpec& glu) {
  add_before_product(ops, "moe.glu", glu);
  OpSpec batched = with_shape(glu, {kDynamic, kDynamic, glu.shape[1]});
  batched.tensors.add(Role::row_counts);
  for (ProductInput input : ops.quantization().inputs) {
    ScaleLayout& layout = input.quant.scale_layout;
    if (layout == ScaleLayout::column_major) layout = ScaleLayout::column_major_batched;
    if (placement_of(layout).has_slabs) add_quantizing(ops, "moe.batched_glu", batched, input);
  }
}

void add_hidden_norms(ModelOps& ops, const OpSpec& norm, std::int64_t width) {
  add_before_product(ops, "norm", with_width(norm, width));
  add_before_product(ops, "add_norm", with_residual(with_width(norm, width)));
}

void add_glu(ModelOps& ops, const std::string& name, Activation activation, std::int64_t width) {
  if (width == 0) return;
  add_before_product(ops, name, glu_of(activation, width));
}

void add_gated_mlp(ModelOps& ops, Activation activation, std::int64_t width) {
  if (width == 0) return;
  add_glu(ops, "mlp.glu", activation, width);
  add_before_product(
      ops, "mlp.gate",
      with_width({.kind = OpKind::activation, .tensors = {Role::gate}, .activation = activation}, width));
}

void add_plain_mlp(ModelOps& ops, Activation activation, std::int64_t width) {
  const OpSpec spec{.kind = OpKind::activation, .activation = activation};
  ops.add("mlp.activation", with_width(spec, kDynamic));
  for (const ProductInput& input : ops.quantization().inputs) {
    add_quantizing(ops, "mlp.activation", with_width(spec, width), input);
  }
}

}  // namespace fusejit::tools
