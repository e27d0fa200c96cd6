#include "tools/models/rotary_steps.hpp"

#include "tools/models/mixtures.hpp"
#include "tools/models/rotary_settings.hpp"

namespace fusejit::tools::steps {
namespace {

using namespace detail;

bool is_set(const ModelOps& ops, std::string_view key) { return ops.setting<bool>(key, false); }

// Null turns off what a family has by default.
template <class T>
T setting_or_zero(const ModelOps& ops, std::string_view key) {
  return ops.is_null(key) ? 0 : ops.setting<T>(key, 0);
}

std::int64_t window_of(const ModelOps& ops) { return setting_or_zero<std::int64_t>(ops, "sliding_window"); }
std::int64_t qwen_window(const ModelOps& ops) { return is_set(ops, "use_sliding_window") ? window_of(ops) : 0; }

// Without its MLP.
DecodeStep add_llama_step(ModelOps& ops, bool qkv_bias, bool o_bias, std::int64_t window) {
  DecodeStep step(ops, llama_norm(ops), ops.size("hidden_size"));
  step.add_projections(heads_of(ops), qkv_bias, o_bias);
  step.add_attention(attention_of(heads_of(ops)), window);
  return step;
}

// For the dense layers and the others, whichever the model has.
void add_mlps(DecodeStep step, ModelOps& ops) {
  step.add_gated_mlp(hidden_act(ops), ops.size("intermediate_size", 0));
  if (ops.size("moe_intermediate_size", 0) != 0) add_mixture(ops, step, qwen_mixture(ops));
}

void add_gemma_step(ModelOps& ops, Norms norms, Activation activation, const OpSpec& attention, std::int64_t window) {
  DecodeStep step(ops, gemma_norm(ops), ops.size("hidden_size"), norms);
  step.add_projections(heads_of(ops), is_set(ops, "attention_bias"), is_set(ops, "attention_bias"));
  if (is_set(ops, "use_bidirectional_attention")) {
    step.leave_out("attention", "the model's attention is not causal");
  } else {
    step.add_attention(attention, window);
  }
  step.add_gated_mlp(activation, ops.size("intermediate_size", 0));
}

void add_gemma2_step(ModelOps& ops, double softcap) {
  OpSpec attention = attention_of(heads_of(ops));
  attention.softmax_scale = 1 / std::sqrt(ops.setting<double>("query_pre_attn_scalar", 256));
  attention.softcap = softcap;
  add_gemma_step(ops, Norms::before_and_after, activation_in(ops, "hidden_activation"), attention, window_of(ops));
}

void add_deepseek_step(ModelOps& ops, const Mixture& mixture) {
  DecodeStep step(ops, llama_norm(ops), ops.size("hidden_size"));
  const bool bias = is_set(ops, "attention_bias");
  const std::int64_t heads = ops.size("num_attention_heads");
  const std::int64_t turning = ops.size("qk_rope_head_dim");
  const std::int64_t still = ops.size("qk_nope_head_dim");
  const std::int64_t values = ops.size("v_head_dim", 128);
  const std::int64_t q_rank = ops.is_null("q_lora_rank") ? 0 : ops.size("q_lora_rank", 0);
  const std::int64_t kv_rank = ops.size("kv_lora_rank");
  const Projection queries{heads * (still + turning)};
  step.add_entry("qkv_proj", {q_rank > 0 ? Projection{q_rank, bias} : queries, {kv_rank + turning, bias}});
  if (q_rank > 0) step.add("q_b_proj", after_norm(lora_norm(ops), product_of(q_rank, {queries})));
  step.add("kv_b_proj", after_norm(lora_norm(ops), product_of(kv_rank, {{heads * (still + values)}})));
  step.leave_out("attention", "the model's keys are wider than its values");
  step.add_exit("o_proj", heads * values, bias);
  step.add_gated_mlp(hidden_act(ops), ops.size("intermediate_size", 0), mixture.shared_has_biases);
  add_mixture(ops, step, mixture);
}

}  // namespace

void llama(ModelOps& ops) {
  add_llama_step(ops, is_set(ops, "attention_bias"), is_set(ops, "attention_bias"), 0)
      .add_gated_mlp(hidden_act(ops), ops.size("intermediate_size", 0), is_set(ops, "mlp_bias"));
}

void mistral(ModelOps& ops) {
  add_llama_step(ops, false, false, window_of(ops)).add_gated_mlp(hidden_act(ops), ops.size("intermediate_size", 0));
}

void mixtral(ModelOps& ops) {
  add_mixture(ops, add_llama_step(ops, false, false, window_of(ops)), mixtral_mixture(ops));
}

void qwen2(ModelOps& ops) {
  add_llama_step(ops, true, false, qwen_window(ops)).add_gated_mlp(hidden_act(ops), ops.size("intermediate_size", 0));
}

void qwen2_moe(ModelOps& ops) {
  add_mlps(add_llama_step(ops, ops.setting<bool>("qkv_bias", true), false, qwen_window(ops)), ops);
}

void qwen3(ModelOps& ops) {
  add_mlps(add_llama_step(ops, is_set(ops, "attention_bias"), is_set(ops, "attention_bias"), qwen_window(ops)), ops);
}

void qwen3_next(ModelOps& ops) {
  DecodeStep step(ops, gemma_norm(ops), ops.size("hidden_size"));
  const HeadSizes heads = heads_of(ops);
  const bool bias = is_set(ops, "attention_bias");
  const Projection keys{heads.keys * heads.width, bias};
  step.add_entry("qkv_proj", {{2 * heads.queries * heads.width, bias}, keys, keys});
  step.add_attention(attention_of(heads));
  step.add_exit("o_proj", heads.queries * heads.width, bias);

  const std::int64_t value_heads = ops.size("linear_num_value_heads", 32);
  const std::int64_t values = value_heads * ops.size("linear_value_head_dim");
  const std::int64_t linear_keys = ops.size("linear_num_key_heads", 16) * ops.size("linear_key_head_dim");
  step.add_entry("linear_attn.in_proj", {{2 * (linear_keys + values)}, {2 * value_heads}});
  step.leave_out("linear_attn's convolution and recurrence", "no op computes them");
  step.add_exit("linear_attn.out_proj", values);
  add_mlps(step, ops);
}

void phi3(ModelOps& ops) {
  const HeadSizes heads = heads_of(ops);
  DecodeStep step(ops, llama_norm(ops), ops.size("hidden_size"));
  step.add_entry("qkv_proj", {{(heads.queries + 2 * heads.keys) * heads.width}});
  step.add_attention(attention_of(heads), window_of(ops));
  step.add_exit("o_proj", heads.queries * heads.width);
  step.add_gated_mlp(hidden_act(ops), ops.size("intermediate_size", 0), /*has_bias=*/false, /*joined=*/true);
}

void gemma(ModelOps& ops) { add_gemma_step(ops, Norms::before, gemma_act(ops), attention_of(heads_of(ops)), 0); }

void gemma2(ModelOps& ops) { add_gemma2_step(ops, setting_or_zero<double>(ops, "attn_logit_softcapping")); }

// transformers ignores its "attn_logit_softcapping".
void gemma3(ModelOps& ops) { add_gemma2_step(ops, 0); }

void deepseek_v2(ModelOps& ops) { add_deepseek_step(ops, deepseek_v2_mixture(ops)); }

void deepseek_v3(ModelOps& ops) { add_deepseek_step(ops, deepseek_v3_mixture(ops)); }

void gpt_oss(ModelOps& ops) {
  DecodeStep step(ops, olmo_norm(ops), ops.size("hidden_size"));
  const bool bias = ops.setting<bool>("attention_bias", true);
  step.add_projections(heads_of(ops), bias, bias);
  OpSpec attention = attention_of(heads_of(ops));
  attention.tensors.add(Role::sinks);
  step.add_attention(attention, window_of(ops));
  add_mixture(ops, step, gpt_oss_mixture(ops));
}

void olmo2(ModelOps& ops) {
  const HeadSizes heads = heads_of(ops);
  DecodeStep step(ops, olmo_norm(ops), ops.size("hidden_size"), Norms::after);
  step.add_projections(heads, is_set(ops, "attention_bias"), is_set(ops, "attention_bias"));
  step.add_attention(attention_of(heads));
  step.add_gated_mlp(hidden_act(ops), ops.size("intermediate_size", 0));
}

}  // namespace fusejit::tools::steps
