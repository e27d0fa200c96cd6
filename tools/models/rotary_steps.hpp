// The decode steps of Llama and its descendants.
#pragma once

#include "tools/models/families.hpp"

namespace fusejit::tools::steps {

void llama(ModelOps& ops);
void mistral(ModelOps& ops);
void mixtral(ModelOps& ops);
void qwen2(ModelOps& ops);
void qwen2_moe(ModelOps& ops);
void qwen3(ModelOps& ops);
void qwen3_next(ModelOps& ops);
void phi3(ModelOps& ops);
void gemma(ModelOps& ops);
void gemma2(ModelOps& ops);
void gemma3(ModelOps& ops);
void deepseek_v2(ModelOps& ops);
void deepseek_v3(ModelOps& ops);
void gpt_oss(ModelOps& ops);
void olmo2(ModelOps& ops);

}  // namespace fusejit::tools::steps
