#include "tools/models/mixtures.hpp"

#include "tools/models/rotary_settings.hpp"

namespace fusejit::tools {
namespace {

using namespace detail;

// transformers takes the number of experts by either name, and a family's default stands under `key`.
OpSpec softmax_route(const ModelOps& ops, std::string_view key, std::string_view other_key) {
  const std::int64_t experts = ops.size(ops.model().find(other_key) != nullptr ? other_key : key);
  return {.kind = OpKind::route, .shape = {kDynamic, experts}, .experts_per_token = ops.size("num_experts_per_tok", 0)};
}

Mixture gated_mixture(const ModelOps& ops, const OpSpec& route, std::string_view inner_key) {
  return {.route = route, .gate = {.activation = hidden_act(ops)}, .inner = ops.size(inner_key, 0)};
}

Mixture deepseek_mixture(const ModelOps& ops, std::string_view other_key, bool has_groups) {
  Mixture mixture = gated_mixture(ops, softmax_route(ops, "n_routed_experts", other_key), "moe_intermediate_size");
  mixture.route.factor = ops.setting<double>("routed_scaling_factor");
  mixture.route.groups = has_groups ? ops.size("n_group") : 0;
  mixture.route.top_groups = has_groups ? ops.size("topk_group") : 0;
  mixture.has_f32_logits = true;
  mixture.shared_inner = mixture.inner * ops.size("n_shared_experts", 0);
  return mixture;
}

OpSpec with_experts(OpSpec product, const Mixture& mixture) {
  product.num_experts = mixture.route.width();
  product.experts_per_token = mixture.route.experts_per_token;
  product.transposed = mixture.gate.transposed;
  return product;
}

// x gets an axis for the token's experts.
OpSpec summing(OpSpec spec, const Mixture& mixture) {
  spec.shape = {kDynamic, mixture.route.experts_per_token, spec.width()};
  spec.tensors.add(Role::expert_weights);
  spec.expert_weights_dtype = mixture.has_f32_logits ? DType::f32 : mixture.route.y_dtype;
  return spec;
}

void add_routed_experts(ModelOps& ops, DecodeStep& step, const Mixture& mixture) {
  const std::int64_t hidden = ops.size("hidden_size");
  ops.add_or_leave_out("moe.route", mixture.route, mixture.has_f32_logits ? DType::f32 : ops.dtype());
  for (auto [name, spec] :
       {std::pair{"moe.combine", OpSpec{.kind = OpKind::add}}, {"moe.combine_add_norm", with_residual(step.norm())}}) {
    spec.tensors.add(Role::sources);
    spec.num_experts = mixture.has_biases ? mixture.route.width() : 0;
    ops.add_or_leave_out(name, summing(with_width(spec, hidden), mixture));
  }

  OpSpec router = step.entry_of({{mixture.route.width(), mixture.has_biases}});
  if (mixture.has_f32_logits) router.y_dtype = DType::f32;
  step.add("router", router);
  OpSpec up = with_experts(step.entry_of({{2 * mixture.inner, mixture.has_biases}}), mixture);
  up.gated = true;
  up.activation = mixture.gate.activation;
  up.gate_layout = mixture.gate.gate_layout;
  up.gate_limit = mixture.gate.gate_limit;
  up.up_offset = mixture.gate.up_offset;
  step.add("experts_gate_up_proj", up);
  OpSpec down = with_experts(product_of(mixture.inner, {{hidden, mixture.has_biases}}), mixture);
  down.tensors.add(Role::y_residual);
  step.add("experts_down_proj", summing(down, mixture));
}

}  // namespace

Mixture mixtral_mixture(const ModelOps& ops) {
  Mixture mixture = gated_mixture(ops, softmax_route(ops, "num_local_experts", "num_experts"), "intermediate_size");
  mixture.route.renormalize = true;
  mixture.route.y_dtype = DType::f32;
  return mixture;
}

Mixture qwen_mixture(const ModelOps& ops) {
  Mixture mixture = gated_mixture(ops, softmax_route(ops, "num_experts", "num_local_experts"), "moe_intermediate_size");
  mixture.route.renormalize = ops.setting<bool>("norm_topk_prob", false);
  mixture.shared_inner = ops.size("shared_expert_intermediate_size", 0);
  return mixture;
}

// transformers ignores its "norm_topk_prob".
Mixture deepseek_v2_mixture(const ModelOps& ops) {
  const bool has_groups = ops.setting<std::string>("topk_method", "greedy") == "group_limited_greedy";
  Mixture mixture = deepseek_mixture(ops, "num_experts", has_groups);
  mixture.shared_has_biases = ops.setting<bool>("mlp_bias", false);
  return mixture;
}

Mixture deepseek_v3_mixture(const ModelOps& ops) {
  Mixture mixture = deepseek_mixture(ops, "num_local_experts", /*has_groups=*/true);
  mixture.route.scoring = Scoring::sigmoid;
  mixture.route.scores_per_group = 2;
  mixture.route.tensors.add(Role::choice_bias);
  mixture.route.renormalize = ops.setting<bool>("norm_topk_prob", !ops.is_null("norm_topk_prob"));
  return mixture;
}

Mixture gpt_oss_mixture(const ModelOps& ops) {
  Mixture mixture{.route = softmax_route(ops, "num_local_experts", "num_experts"),
                  .gate = {.transposed = true,
                           .activation = Activation::quick_gelu,
                           .gate_layout = GateLayout::interleaved,
                           .gate_limit = ops.setting<double>("swiglu_limit"),
                           .up_offset = 1},
                  .inner = ops.size("intermediate_size"),
                  .has_biases = true};
  mixture.route.renormalize = true;
  return mixture;
}

void add_mixture(ModelOps& ops, DecodeStep step, const Mixture& mixture) {
  if (mixture.inner == 0) return;
  if (mixture.route.experts_per_token == 0) {
    ops.leave_out("the routed experts", "the file has no \"num_experts_per_tok\"");
  } else {
    add_routed_experts(ops, step, mixture);
  }
  step.add_shared_expert(mixture.gate.activation, mixture.shared_inner, mixture.shared_has_biases);
}

}  // namespace fusejit::tools
