#include "tools/models/families.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>

namespace fusejit::tools {
namespace {

constexpr std::string_view kEncoderDefaults =
    R"({"hidden_size": 768, "intermediate_size": 3072, "layer_norm_eps": 1e-12, "hidden_act": "gelu"})";
constexpr std::string_view kGemma2Defaults =
    R"({"hidden_size": 2304, "intermediate_size": 9216, "num_attention_heads": 8, "num_key_value_heads": 4,
        "head_dim": 256, "rms_norm_eps": 1e-6, "hidden_activation": "gelu_pytorch_tanh"})";

// The defaults are those of transformers 5.27 and diffusers 0.44.
constexpr auto kFamilies = std::to_array<Family>({
    {"llama", add_llama,
     R"({"hidden_size": 4096, "intermediate_size": 11008, "num_attention_heads": 32, "rms_norm_eps": 1e-6})"},
    {"mistral", add_llama,
     R"({"hidden_size": 4096, "intermediate_size": 14336, "num_attention_heads": 32, "num_key_value_heads": 8,
         "rms_norm_eps": 1e-6})"},
    {"mixtral", add_llama,
     R"({"hidden_size": 4096, "intermediate_size": 14336, "num_attention_heads": 32, "num_key_value_heads": 8,
         "rms_norm_eps": 1e-5})"},
    {"qwen2", add_llama,
     R"({"hidden_size": 4096, "intermediate_size": 22016, "num_attention_heads": 32, "num_key_value_heads": 32,
         "rms_norm_eps": 1e-6})"},
    {"qwen2_moe", add_llama,
     R"({"hidden_size": 2048, "intermediate_size": 5632, "num_attention_heads": 16, "num_key_value_heads": 16,
         "rms_norm_eps": 1e-6, "moe_intermediate_size": 1408, "shared_expert_intermediate_size": 5632})"},
    {"qwen3", add_qwen3,
     R"({"hidden_size": 4096, "intermediate_size": 22016, "num_attention_heads": 32, "num_key_value_heads": 32,
         "head_dim": 128, "rms_norm_eps": 1e-6})"},
    {"qwen3_moe", add_qwen3,
     R"({"hidden_size": 2048, "intermediate_size": 6144, "num_attention_heads": 32, "num_key_value_heads": 4,
         "rms_norm_eps": 1e-6, "moe_intermediate_size": 768})"},
    {"qwen3_next", add_qwen3_next,
     R"({"hidden_size": 2048, "intermediate_size": 5632, "num_attention_heads": 16, "num_key_value_heads": 2,
         "head_dim": 256, "rms_norm_eps": 1e-6, "moe_intermediate_size": 512, "shared_expert_intermediate_size": 512,
         "partial_rotary_factor": 0.25, "linear_key_head_dim": 128, "linear_value_head_dim": 128})"},
    {"phi3", add_phi3,
     R"({"hidden_size": 3072, "intermediate_size": 8192, "num_attention_heads": 32, "rms_norm_eps": 1e-5,
         "partial_rotary_factor": 1})"},
    {"gemma", add_gemma,
     R"({"hidden_size": 3072, "intermediate_size": 24576, "num_attention_heads": 16, "num_key_value_heads": 16,
         "head_dim": 256, "rms_norm_eps": 1e-6, "hidden_act": "gelu_pytorch_tanh"})"},
    {"gemma2", add_gemma2, kGemma2Defaults},
    {"gemma3", add_gemma3_with_vision, "{}"},
    {"gemma3_text", add_gemma3, kGemma2Defaults},
    {"deepseek_v2", add_deepseek_v2,
     R"({"hidden_size": 4096, "intermediate_size": 11008, "num_attention_heads": 32, "rms_norm_eps": 1e-6,
         "moe_intermediate_size": 1407, "n_shared_experts": 2, "q_lora_rank": 1536, "kv_lora_rank": 512,
         "qk_rope_head_dim": 64, "qk_nope_head_dim": 128})"},
    {"deepseek_v3", add_deepseek_v3,
     R"({"hidden_size": 7168, "intermediate_size": 18432, "num_attention_heads": 128, "rms_norm_eps": 1e-6,
         "moe_intermediate_size": 2048, "n_shared_experts": 1, "q_lora_rank": 1536, "kv_lora_rank": 512,
         "qk_rope_head_dim": 64, "qk_nope_head_dim": 128})"},
    {"gpt_oss", add_gpt_oss,
     R"({"hidden_size": 2880, "intermediate_size": 2880, "num_attention_heads": 64, "num_key_value_heads": 8,
         "head_dim": 64, "rms_norm_eps": 1e-5, "swiglu_alpha": 1.702, "swiglu_limit": 7})"},
    {"olmo2", add_olmo2,
     R"({"hidden_size": 4096, "intermediate_size": 11008, "num_attention_heads": 32, "rms_norm_eps": 1e-5})"},
    {"gpt2", add_gpt2,
     R"({"n_embd": 768, "n_head": 12, "layer_norm_epsilon": 1e-5, "activation_function": "gelu_new"})"},
    {"t5", add_t5,
     R"({"d_model": 512, "d_ff": 2048, "num_heads": 8, "d_kv": 64, "layer_norm_epsilon": 1e-6,
         "feed_forward_proj": "relu"})"},
    {"bert", add_bert, kEncoderDefaults},
    {"roberta", add_bert, kEncoderDefaults},
    {"vit", add_vit, kEncoderDefaults},
    {"UNet2DConditionModel", add_conditional_unet,
     R"({"block_out_channels": [320, 640, 1280, 1280], "norm_num_groups": 32, "norm_eps": 1e-5})"},
    {"UNet2DModel", add_unet,
     R"({"block_out_channels": [224, 448, 672, 896], "norm_num_groups": 32, "norm_eps": 1e-5})"},
    {"AutoencoderKL", add_vae, R"({"block_out_channels": [64], "norm_num_groups": 32})"},
});

}  // namespace

const Family& family_named(std::string_view type) {
  std::vector<std::string_view> known;
  for (const Family& family : kFamilies) {
    if (detail::lower_case(known.emplace_back(family.type)) == detail::lower_case(type)) return family;
  }
  throw ConfigError(fmt::format(
      "{}; the model types that fusejit knows are {}",
      type.empty() ? R"(it has no "model_type" or "_class_name")" : "the model type is " + detail::in_quotes(type),
      fmt::join(known, ", ")));
}

}  // namespace fusejit::tools
