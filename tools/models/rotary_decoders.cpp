// Llama and its descendants. The keys are those of the transformers library's config classes.
#include "tools/models/rotary_settings.hpp"
#include "tools/models/rotary_steps.hpp"

namespace fusejit::tools {
namespace {

using namespace detail;

constexpr Rope kWholeHead{.style = RopeStyle::half};

// Turns the front of each head. Older files have the share at their top level.
Rope partial_rope(const ModelOps& ops, const HeadSizes& heads) {
  constexpr std::string_view kKey = "partial_rotary_factor";
  auto share = ops.setting<double>(kKey);
  for (const std::string_view group : {"rope_parameters", "rope_scaling"}) {
    if (!ops.is_null(group)) ops.model().enter(group, [&](const JsonObject& settings) { settings.read(kKey, share); });
  }
  if (!(share > 0 && share <= 1)) refuse_key(kKey, "is {}; it should be above 0, and at most 1", share);
  const int dims = static_cast<int>(static_cast<double>(heads.width) * share);
  return {.style = RopeStyle::half, .dims = dims + dims % 2};
}

void add_attention(ModelOps& ops, const HeadSizes& heads, const Rope& rope = kWholeHead) {
  if (can_pair(ops, heads, "attn.qkv")) add_cache_write(ops, "attn.qkv", with_rope(cache_write(heads), rope));
}

// With a norm of each query and key head before the rotation.
void add_normed_attention(ModelOps& ops, const OpSpec& norm, const HeadSizes& heads, const Rope& rope = kWholeHead) {
  ops.add("attn.qk_norm", with_shape(norm, {kDynamic, kDynamic, heads.width}));
  if (!can_pair(ops, heads, "attn.qkv")) return;
  OpSpec qkv = with_rope(cache_write(heads), rope);
  qkv.tensors = qkv.tensors | RoleSet{Role::weight, Role::k_weight};
  qkv.eps = norm.eps;
  qkv.weight_offset = norm.weight_offset;
  qkv.round_before_weight = norm.round_before_weight;
  add_cache_write(ops, "attn.qkv", qkv);
}

// All of a layer but its attention.
void add_norms_and_mlps(ModelOps& ops, const OpSpec& norm, Activation activation) {
  add_hidden_norms(ops, norm, ops.size("hidden_size"));
  add_gated_mlp(ops, activation, ops.size("intermediate_size", 0));
  if (const std::int64_t width = ops.size("moe_intermediate_size", 0); width > 0) {
    add_expert_glu(ops, glu_of(activation, width));
  }
  add_glu(ops, "moe.shared_glu", activation, ops.size("shared_expert_intermediate_size", 0));
}

// From Gemma 2 on, what attention or the MLP gives is normalized before it joins the residual.
void add_gemma2_norms_and_mlp(ModelOps& ops) {
  OpSpec norm = gemma_norm(ops);
  add_norms_and_mlps(ops, norm, activation_in(ops, "hidden_activation"));
  norm.tensors.add(Role::input_norm_weight);
  add_before_product(ops, "norm_add_norm", with_residual(with_width(norm, ops.size("hidden_size"))));
}

void add_gemma3_vision(ModelOps& ops) {
  const std::int64_t width = ops.size("hidden_size");
  const auto eps = ops.setting<double>("layer_norm_eps");
  add_before_product(
      ops, "vision.norm",
      with_width({.kind = OpKind::layer_norm, .tensors = {Role::weight, Role::bias}, .eps = eps}, width));
  ops.add("vision.projector_norm",
          with_width({.kind = OpKind::rms_norm, .tensors = {Role::weight}, .eps = eps, .weight_offset = 1}, width));
}

// `rope` has the style and the tables' dtype.
void add_deepseek(ModelOps& ops, Rope rope) {
  add_norms_and_mlps(ops, llama_norm(ops), hidden_act(ops));
  add_glu(ops, "moe.shared_glu", hidden_act(ops),
          ops.size("moe_intermediate_size", 0) * ops.size("n_shared_experts", 0));
  for (const auto& [name, key] : {std::pair{"attn.q_norm", "q_lora_rank"}, {"attn.kv_norm", "kv_lora_rank"}}) {
    if (const std::int64_t width = ops.is_null(key) ? 0 : ops.size(key, 0); width > 0) {
      add_before_product(ops, name, with_width(lora_norm(ops), width));
    }
  }

  // Only the end of a head turns, and all heads of the keys share that part.
  const std::int64_t heads = ops.size("num_attention_heads");
  const std::int64_t turning = ops.size("qk_rope_head_dim");
  const std::int64_t still = ops.size("qk_nope_head_dim");
  ops.add("attn.k_rope", with_rope(with_width({.kind = OpKind::add}, turning), rope));
  rope.dims = static_cast<int>(turning);
  rope.offset = static_cast<int>(still);
  ops.add("attn.q_rope", with_rope({.kind = OpKind::add, .shape = {kDynamic, heads, still + turning}}, rope));

  // Attention on the compressed keys: they are one head, whose front also serves as the values.
  const std::int64_t latent = ops.size("kv_lora_rank");
  OpSpec qkv = cache_write({.queries = heads, .keys = 1, .width = latent + turning});
  qkv.tensors = qkv.tensors - RoleSet{Role::v_cache};
  rope.offset = static_cast<int>(latent);
  add_cache_write(ops, "attn.latent_qkv", with_rope(qkv, rope));
}

void add_llama(ModelOps& ops) {
  add_norms_and_mlps(ops, llama_norm(ops), hidden_act(ops));
  add_attention(ops, heads_of(ops));
}

void add_qwen3(ModelOps& ops) {
  add_norms_and_mlps(ops, llama_norm(ops), hidden_act(ops));
  add_normed_attention(ops, llama_norm(ops), heads_of(ops));
}

void add_qwen3_next(ModelOps& ops) {
  add_norms_and_mlps(ops, gemma_norm(ops), hidden_act(ops));
  const HeadSizes heads = heads_of(ops);
  add_normed_attention(ops, gemma_norm(ops), heads, partial_rope(ops, heads));
  // By heads, because each head's gate lies after its query in the projection.
  add_before_product(ops, "attn.gate",
                     {.kind = OpKind::activation,
                      .shape = {kDynamic, heads.queries, heads.width},
                      .tensors = {Role::gate},
                      .activation = Activation::sigmoid});

  // The layers of linear attention. Unlike the other norms, the gated one has no offset on its weight.
  ops.add("linear_attn.qk_norm",
          {.kind = OpKind::l2_norm, .shape = {kDynamic, kDynamic, ops.size("linear_key_head_dim")}, .eps = 1e-6});
  OpSpec gated_norm = with_shape(llama_norm(ops), {kDynamic, kDynamic, ops.size("linear_value_head_dim")});
  gated_norm.tensors.add(Role::gate);
  gated_norm.activation = Activation::silu;
  add_before_product(ops, "linear_attn.gated_norm", gated_norm);
}

void add_phi3(ModelOps& ops) {
  add_norms_and_mlps(ops, llama_norm(ops), hidden_act(ops));
  const HeadSizes heads = heads_of(ops);
  add_attention(ops, heads, partial_rope(ops, heads));
}

void add_gemma(ModelOps& ops) {
  add_norms_and_mlps(ops, gemma_norm(ops), gemma_act(ops));
  add_attention(ops, heads_of(ops));
}

void add_gemma2(ModelOps& ops) {
  add_gemma2_norms_and_mlp(ops);
  add_attention(ops, heads_of(ops));
}

void add_gemma3(ModelOps& ops) {
  add_gemma2_norms_and_mlp(ops);
  add_normed_attention(ops, gemma_norm(ops), heads_of(ops));
}

void add_gemma3_with_vision(ModelOps& ops) {
  ops.add_part("text_config", family_named("gemma3_text"));
  ops.add_part("vision_config",
               {"siglip_vision_model", add_gemma3_vision, R"({"hidden_size": 768, "layer_norm_eps": 1e-6})"});
}

void add_deepseek_v2(ModelOps& ops) { add_deepseek(ops, {.style = RopeStyle::interleaved, .table_dtype = DType::f32}); }

void add_deepseek_v3(ModelOps& ops) {
  const bool interleaved = ops.setting<bool>("rope_interleave", !ops.is_null("rope_interleave"));
  add_deepseek(ops, {.style = interleaved ? RopeStyle::interleaved : RopeStyle::half});
}

void add_gpt_oss(ModelOps& ops) {
  add_hidden_norms(ops, olmo_norm(ops), ops.size("hidden_size"));
  add_attention(ops, heads_of(ops));
  // The experts ignore "hidden_act". Their v * sigmoid(alpha * v) is built in for one alpha.
  constexpr double kQuickGeluAlpha = 1.702;
  if (const auto alpha = ops.setting<double>("swiglu_alpha"); alpha != kQuickGeluAlpha) {
    refuse_key("swiglu_alpha", "is {}; the built-in gate has {}", alpha, kQuickGeluAlpha);
  }
  add_expert_glu(ops, {.kind = OpKind::activation,
                       .shape = {kDynamic, 2 * ops.size("intermediate_size")},
                       .activation = Activation::quick_gelu,
                       .gated = true,
                       .gate_layout = GateLayout::interleaved,
                       .gate_limit = ops.setting<double>("swiglu_limit"),
                       .up_offset = 1});
}

void add_olmo2(ModelOps& ops) {
  // Its norms come after attention and the MLP, and the residual is added to their result: it goes in as the shift.
  const OpSpec norm = with_width(olmo_norm(ops), ops.size("hidden_size"));
  OpSpec norm_add = norm;
  norm_add.tensors.add(Role::mod_shift);
  add_before_product(ops, "norm", norm);
  add_before_product(ops, "norm_add", norm_add, Readers::product_and_residual);
  add_gated_mlp(ops, hidden_act(ops), ops.size("intermediate_size", 0));

  // Queries and keys are normalized across all their heads, which qkv cannot do. So it only fills the cache.
  const HeadSizes heads = heads_of(ops);
  const Rope rope{.style = RopeStyle::half, .head_dim = static_cast<int>(heads.width), .table_dtype = DType::f32};
  for (const auto& [name, count] : {std::pair{"attn.q_norm", heads.queries}, {"attn.k_norm", heads.keys}}) {
    const OpSpec across_heads = with_width(norm, count * heads.width);
    ops.add(name, across_heads);
    const std::string rotating = std::string(name) + "_rope";
    if (can_pair(ops, heads, rotating)) ops.add(rotating, with_rope(across_heads, rope));
  }
  if (can_pair(ops, heads, "attn.qkv")) add_cache_write(ops, "attn.qkv", cache_write(heads));
}

constexpr auto kRotaryDecoders = std::to_array<Family>({
    {"llama", add_llama,
     R"({"hidden_size": 4096, "intermediate_size": 11008, "num_attention_heads": 32, "rms_norm_eps": 1e-6,
         "vocab_size": 32000})",
     steps::llama},
    {"mistral", add_llama,
     R"({"hidden_size": 4096, "intermediate_size": 14336, "num_attention_heads": 32, "num_key_value_heads": 8,
         "rms_norm_eps": 1e-6, "vocab_size": 32000, "sliding_window": 4096})",
     steps::mistral},
    {"mixtral", add_llama,
     R"({"hidden_size": 4096, "intermediate_size": 14336, "num_attention_heads": 32, "num_key_value_heads": 8,
         "rms_norm_eps": 1e-5, "vocab_size": 32000,
         "num_local_experts": 8, "num_experts_per_tok": 2})",
     steps::mixtral},
    {"qwen2", add_llama,
     R"({"hidden_size": 4096, "intermediate_size": 22016, "num_attention_heads": 32, "num_key_value_heads": 32,
         "rms_norm_eps": 1e-6, "vocab_size": 151936, "sliding_window": 4096})",
     steps::qwen2},
    {"qwen2_moe", add_llama,
     R"({"hidden_size": 2048, "intermediate_size": 5632, "num_attention_heads": 16, "num_key_value_heads": 16,
         "rms_norm_eps": 1e-6, "moe_intermediate_size": 1408, "shared_expert_intermediate_size": 5632,
         "vocab_size": 151936, "sliding_window": 4096,
         "num_experts": 60, "num_experts_per_tok": 4})",
     steps::qwen2_moe},
    {"qwen3", add_qwen3,
     R"({"hidden_size": 4096, "intermediate_size": 22016, "num_attention_heads": 32, "num_key_value_heads": 32,
         "head_dim": 128, "rms_norm_eps": 1e-6, "vocab_size": 151936, "sliding_window": 4096})",
     steps::qwen3},
    {"qwen3_moe", add_qwen3,
     R"({"hidden_size": 2048, "intermediate_size": 6144, "num_attention_heads": 32, "num_key_value_heads": 4,
         "rms_norm_eps": 1e-6, "moe_intermediate_size": 768, "vocab_size": 151936, "sliding_window": 4096,
         "num_experts": 128, "num_experts_per_tok": 8})",
     steps::qwen3},
    {"qwen3_next", add_qwen3_next,
     R"({"hidden_size": 2048, "intermediate_size": 5632, "num_attention_heads": 16, "num_key_value_heads": 2,
         "head_dim": 256, "rms_norm_eps": 1e-6, "moe_intermediate_size": 512,
         "shared_expert_intermediate_size": 512, "partial_rotary_factor": 0.25, "linear_key_head_dim": 128,
         "linear_value_head_dim": 128, "vocab_size": 151936,
         "num_experts": 512, "num_experts_per_tok": 10, "norm_topk_prob": true})",
     steps::qwen3_next},
    {"phi3", add_phi3,
     R"({"hidden_size": 3072, "intermediate_size": 8192, "num_attention_heads": 32, "rms_norm_eps": 1e-5,
         "partial_rotary_factor": 1, "vocab_size": 32064})",
     steps::phi3},
    {"gemma", add_gemma,
     R"({"hidden_size": 3072, "intermediate_size": 24576, "num_attention_heads": 16, "num_key_value_heads": 16,
         "head_dim": 256, "rms_norm_eps": 1e-6, "hidden_act": "gelu_pytorch_tanh", "vocab_size": 256000})",
     steps::gemma},
    {"gemma2", add_gemma2,
     R"({"hidden_size": 2304, "intermediate_size": 9216, "num_attention_heads": 8, "num_key_value_heads": 4,
         "head_dim": 256, "rms_norm_eps": 1e-6, "hidden_activation": "gelu_pytorch_tanh", "vocab_size": 256000,
         "sliding_window": 4096, "attn_logit_softcapping": 50})",
     steps::gemma2},
    {"gemma3", add_gemma3_with_vision, "{}"},
    {"gemma3_text", add_gemma3,
     R"({"hidden_size": 2304, "intermediate_size": 9216, "num_attention_heads": 8, "num_key_value_heads": 4,
         "head_dim": 256, "rms_norm_eps": 1e-6, "hidden_activation": "gelu_pytorch_tanh", "vocab_size": 262208,
         "sliding_window": 4096})",
     steps::gemma3},
    {"deepseek_v2", add_deepseek_v2,
     R"({"hidden_size": 4096, "intermediate_size": 11008, "num_attention_heads": 32, "rms_norm_eps": 1e-6,
         "moe_intermediate_size": 1407, "n_shared_experts": 2, "q_lora_rank": 1536, "kv_lora_rank": 512,
         "qk_rope_head_dim": 64, "qk_nope_head_dim": 128, "vocab_size": 102400,
         "n_routed_experts": 64, "routed_scaling_factor": 1})",
     steps::deepseek_v2},
    {"deepseek_v3", add_deepseek_v3,
     R"({"hidden_size": 7168, "intermediate_size": 18432, "num_attention_heads": 128, "rms_norm_eps": 1e-6,
         "moe_intermediate_size": 2048, "n_shared_experts": 1, "q_lora_rank": 1536, "kv_lora_rank": 512,
         "qk_rope_head_dim": 64, "qk_nope_head_dim": 128, "vocab_size": 129280,
         "n_routed_experts": 256, "num_experts_per_tok": 8, "n_group": 8, "topk_group": 4, "routed_scaling_factor": 2.5})",
     steps::deepseek_v3},
    {"gpt_oss", add_gpt_oss,
     R"({"hidden_size": 2880, "intermediate_size": 2880, "num_attention_heads": 64, "num_key_value_heads": 8,
         "head_dim": 64, "rms_norm_eps": 1e-5, "swiglu_alpha": 1.702, "swiglu_limit": 7, "vocab_size": 201088,
         "sliding_window": 128,
         "num_local_experts": 128, "num_experts_per_tok": 4})",
     steps::gpt_oss},
    {"olmo2", add_olmo2,
     R"({"hidden_size": 4096, "intermediate_size": 11008, "num_attention_heads": 32, "rms_norm_eps": 1e-5,
         "vocab_size": 50304})",
     steps::olmo2},
});

}  // namespace

constinit const std::span<const Family> rotary_decoders = kRotaryDecoders;

}  // namespace fusejit::tools
