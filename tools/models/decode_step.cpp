#include "tools/models/decode_step.hpp"

namespace fusejit::tools {
namespace {

using namespace detail;

OpSpec with_activation(OpSpec product, Activation activation, bool gated) {
  product.activation = activation;
  product.gated = gated;
  return product;
}

// x is what the branch before gave, which is normalized before it joins the residual.
OpSpec after_branch(OpSpec product) {
  product.tensors = product.tensors | RoleSet{Role::input_norm_weight, Role::residual};
  return product;
}

}  // namespace

OpSpec product_of(std::int64_t inputs, const std::vector<Projection>& projections) {
  constexpr std::array kOutputs{&OpSpec::out_features, &OpSpec::out_features2, &OpSpec::out_features3};
  constexpr std::array kBiases{Role::bias, Role::bias2, Role::bias3};
  OpSpec product = with_width({.kind = OpKind::linear}, inputs);
  for (std::size_t i = 0; i < projections.size(); ++i) {
    product.*kOutputs.at(i) = projections[i].outputs;
    product.tensors.add(kBiases.at(i), projections[i].has_bias);
  }
  return product;
}

OpSpec after_norm(const OpSpec& norm, OpSpec product) {
  product.norm_kind = norm.has(Role::bias) ? NormKind::layer : NormKind::rms;
  product.tensors.add(Role::norm_weight);
  product.tensors.add(Role::norm_bias, norm.has(Role::bias));
  product.eps = norm.eps;
  product.weight_offset = norm.weight_offset;
  product.round_before_weight = norm.round_before_weight;
  return product;
}

OpSpec attention_of(const HeadSizes& heads) {
  return {.kind = OpKind::attention,
          .shape = {kDynamic, kDynamic, heads.queries, heads.width},
          .tensors = {Role::lengths, Role::block_table},
          .kv_heads = heads.keys};
}

DecodeStep::DecodeStep(ModelOps& ops, OpSpec norm, std::int64_t hidden, Norms norms, bool transposed)
    : ops_(ops), norm_(std::move(norm)), hidden_(hidden), norms_(norms), transposed_(transposed) {
  OpSpec head = after_norm(norm_, product_of(hidden, {{ops.size("vocab_size")}}));
  head.y_dtype = DType::f32;
  add("lm_head", norms == Norms::before_and_after ? after_branch(head) : head);
  for (const std::string& reason : ops.quantization().weights.unread) leave_out("* for some quantized weights", reason);
}

void DecodeStep::add(std::string_view name, const OpSpec& spec) {
  ops_.add_or_leave_out(fmt::format("decode.{}", name), spec);
  if (spec.out_features == 0) return;
  for (const auto& [suffix, format] : ops_.quantization().weights.by_name) {
    ops_.add_or_leave_out(fmt::format("decode.{}.{}", name, suffix), with_weights(spec, format, ops_.dtype()));
  }
}

void DecodeStep::leave_out(std::string_view names, std::string_view reason) {
  ops_.leave_out(fmt::format("decode.{}", names), reason);
}

OpSpec DecodeStep::entry_of(const std::vector<Projection>& projections) const {
  OpSpec product = product_of(hidden_, projections);
  product.transposed = transposed_;
  if (norms_ == Norms::after) return product;
  product = after_norm(norm_, product);
  return norms_ == Norms::before ? product : with_residual(after_branch(product));
}

void DecodeStep::add_entry(std::string_view name, const std::vector<Projection>& projections) {
  add(name, entry_of(projections));
}

void DecodeStep::add_exit(std::string_view name, std::int64_t inputs, bool has_bias) {
  OpSpec product = product_of(inputs, {{hidden_, has_bias}});
  product.transposed = transposed_;
  product.tensors.add(Role::y_residual, norms_ == Norms::before);
  add(name, product);
}

void DecodeStep::add_projections(const HeadSizes& heads, bool qkv_bias, bool o_bias) {
  if (heads.width == 0) return leave_out("qkv_proj", "a head has no values");
  const Projection keys{heads.keys * heads.width, qkv_bias};
  const std::vector<Projection> qkv{{heads.queries * heads.width, qkv_bias}, keys, keys};
  add_entry("qkv_proj", qkv);
  if (norms_ == Norms::before_and_after) add("qkv_proj.first", after_norm(norm_, product_of(hidden_, qkv)));
  add_exit("o_proj", heads.queries * heads.width, o_bias);
}

void DecodeStep::add_attention(const OpSpec& attention, std::int64_t window) {
  const auto add_for_caches = [&](const std::string& name, const OpSpec& spec) {
    add(name, spec);
    if (ops_.quantization().has_fp8_cache) add(name + ".fp8_cache", with_fp8_cache(spec, /*has_values=*/true));
  };
  add_for_caches("attention", attention);
  if (window == 0) return;
  OpSpec sliding = attention;
  sliding.window = window;
  add_for_caches("sliding_attention", sliding);
}

void DecodeStep::add_gated_mlp(Activation activation, std::int64_t inner, bool has_bias, bool joined) {
  if (inner == 0) return;
  const Projection side{inner, has_bias};
  const OpSpec entry = joined ? entry_of({{2 * inner, has_bias}}) : entry_of({side, side});
  add("gate_up_proj", with_activation(entry, activation, true));
  add_exit("down_proj", inner, has_bias);
}

void DecodeStep::add_plain_mlp(Activation activation, std::int64_t inner, bool has_bias) {
  if (inner == 0) return;
  add("up_proj", with_activation(entry_of({{inner, has_bias}}), activation, false));
  add_exit("down_proj", inner, has_bias);
}

void DecodeStep::add_shared_expert(Activation activation, std::int64_t inner, bool has_bias) {
  if (inner == 0) return;
  const Projection side{inner, has_bias};
  add("shared_gate_up_proj", with_activation(entry_of({side, side}), activation, true));
  add("shared_down_proj", product_of(inner, {{hidden_, has_bias}}));
}

}  // namespace fusejit::tools
