// How Llama and its descendants spell their norms, activations and heads.
#pragma once

#include "tools/models/layer_ops.hpp"

namespace fusejit::tools {

// Multiplies by the weight in f32, and rounds once.
inline detail::OpSpec olmo_norm(const ModelOps& ops) {
  return {.kind = OpKind::rms_norm, .tensors = {detail::Role::weight}, .eps = ops.setting<double>("rms_norm_eps")};
}

inline detail::OpSpec llama_norm(const ModelOps& ops) {
  detail::OpSpec norm = olmo_norm(ops);
  norm.round_before_weight = true;
  return norm;
}

inline detail::OpSpec gemma_norm(const ModelOps& ops) {
  detail::OpSpec norm = olmo_norm(ops);
  norm.weight_offset = 1;
  return norm;
}

// Those of DeepSeek's compressed queries and keys never get "rms_norm_eps".
inline detail::OpSpec lora_norm(const ModelOps& ops) {
  detail::OpSpec norm = llama_norm(ops);
  norm.eps = 1e-6;
  return norm;
}

inline Activation hidden_act(const ModelOps& ops) {
  return activation_named("hidden_act", ops.setting<std::string>("hidden_act", "silu"));
}

// Without a setting or a default, each query has its own key, and the heads share out the hidden size.
inline HeadSizes heads_of(const ModelOps& ops) {
  const std::int64_t queries = ops.size("num_attention_heads");
  return {.queries = queries,
          .keys = ops.is_null("num_key_value_heads") ? queries : ops.size("num_key_value_heads", queries),
          .width = ops.size("head_dim", ops.size("hidden_size") / queries)};
}

// The first Gemma's files say "gelu", and mean the tanh form. transformers ignores their "hidden_activation".
inline Activation gemma_act(const ModelOps& ops) {
  return detail::lower_case(ops.setting<std::string>("hidden_act")) == "gelu" ? Activation::gelu_tanh : hidden_act(ops);
}

}  // namespace fusejit::tools
