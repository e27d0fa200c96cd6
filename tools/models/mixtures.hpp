// The layers of a decoder that are a mixture of experts.
#pragma once

#include "tools/models/decode_step.hpp"

namespace fusejit::tools {

struct Mixture {
  detail::OpSpec route;
  detail::OpSpec gate;     // an expert's gate and layout, on a product without sizes
  std::int64_t inner = 0;  // an expert's width after the gate
  bool has_biases = false;
  bool has_f32_logits = false;
  std::int64_t shared_inner = 0;  // the same of the shared expert, if there is one
  bool shared_has_biases = false;
};

Mixture mixtral_mixture(const ModelOps& ops);
Mixture qwen_mixture(const ModelOps& ops);
Mixture deepseek_v2_mixture(const ModelOps& ops);
Mixture deepseek_v3_mixture(const ModelOps& ops);
Mixture gpt_oss_mixture(const ModelOps& ops);

// The choice, the combining for a long prompt, and the products of a decode step.
void add_mixture(ModelOps& ops, DecodeStep step, const Mixture& mixture);

}  // namespace fusejit::tools
