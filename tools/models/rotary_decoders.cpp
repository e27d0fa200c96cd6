// Llama and its descendants. The keys and their defaults are those of the transformers library's config classes.
#include "tools/models/layer_ops.hpp"

namespace fusejit::tools {
namespace {

using namespace detail;

constexpr Rope kWholeHead{.style = RopeStyle::half};

// Multiplies by the weight in f32, and rounds once.
OpSpec olmo_norm(const ModelOps& ops, double default_eps) {
  return {.kind = OpKind::rms_norm, .tensors = {Role::weight}, .eps = ops.setting<double>("rms_norm_eps", default_eps)};
}

OpSpec llama_norm(const ModelOps& ops, double default_eps = 1e-6) {
  OpSpec norm = olmo_norm(ops, default_eps);
  norm.round_before_weight = true;
  return norm;
}

OpSpec gemma_norm(const ModelOps& ops) {
  OpSpec norm = olmo_norm(ops, 1e-6);
  norm.weight_offset = 1;
  return norm;
}

Activation hidden_act(const ModelOps& ops) { return activation_in(ops, "hidden_act", "silu"); }

// In `defaults`, 0 keys means as many as there are queries, and a width of 0 an equal share of the hidden size.
HeadSizes heads_of(const ModelOps& ops, const HeadSizes& defaults) {
  const std::int64_t queries = ops.size("num_attention_heads", defaults.queries);
  const bool ungrouped = defaults.keys == 0 || ops.is_null("num_key_value_heads");
  return {.queries = queries,
          .keys = ops.size("num_key_value_heads", ungrouped ? queries : defaults.keys),
          .width = ops.size("head_dim", defaults.width == 0 ? ops.size("hidden_size") / queries : defaults.width)};
}

// Turns the front of each head. Older files have the share at their top level.
Rope partial_rope(const ModelOps& ops, const HeadSizes& heads, double default_share) {
  constexpr std::string_view kKey = "partial_rotary_factor";
  auto share = ops.setting<double>(kKey, default_share);
  for (const std::string_view group : {"rope_parameters", "rope_scaling"}) {
    if (!ops.is_null(group)) ops.model().enter(group, [&](const JsonObject& settings) { settings.read(kKey, share); });
  }
  if (!(share > 0 && share <= 1)) refuse_key(kKey, "is {}; it should be above 0, and at most 1", share);
  const int dims = static_cast<int>(static_cast<double>(heads.width) * share);
  return {.style = RopeStyle::half, .dims = dims + dims % 2};
}

void add_attention(ModelOps& ops, const HeadSizes& heads, const Rope& rope = kWholeHead) {
  if (heads.hold_pairs()) ops.add("attn.qkv", with_rope(cache_write(heads), rope));
}

// With a norm of each query and key head before the rotation.
void add_normed_attention(ModelOps& ops, const OpSpec& norm, const HeadSizes& heads, const Rope& rope = kWholeHead) {
  ops.add("attn.qk_norm", with_shape(norm, {kDynamic, kDynamic, heads.width}));
  if (!heads.hold_pairs()) return;
  OpSpec qkv = with_rope(cache_write(heads), rope);
  qkv.tensors = qkv.tensors | RoleSet{Role::weight, Role::k_weight};
  qkv.eps = norm.eps;
  qkv.weight_offset = norm.weight_offset;
  qkv.round_before_weight = norm.round_before_weight;
  ops.add("attn.qkv", qkv);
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

void add_like_llama(ModelOps& ops, const HeadSizes& default_heads, double default_eps = 1e-6) {
  add_norms_and_mlps(ops, llama_norm(ops, default_eps), hidden_act(ops));
  add_attention(ops, heads_of(ops, default_heads));
}

void add_like_qwen3(ModelOps& ops, const HeadSizes& default_heads) {
  add_norms_and_mlps(ops, llama_norm(ops), hidden_act(ops));
  add_normed_attention(ops, llama_norm(ops), heads_of(ops, default_heads));
}

// From Gemma 2 on, what attention or the MLP gives is normalized before it joins the residual.
void add_gemma2_norms_and_mlp(ModelOps& ops) {
  OpSpec norm = gemma_norm(ops);
  add_norms_and_mlps(ops, norm, activation_in(ops, "hidden_activation", "gelu_pytorch_tanh"));
  norm.tensors.add(Role::input_norm_weight);
  add_before_product(ops, "norm_add_norm", with_residual(with_width(norm, ops.size("hidden_size"))));
}

// `rope` has the style and the tables' dtype.
void add_deepseek(ModelOps& ops, std::int64_t default_heads, std::int64_t default_shared_experts, Rope rope) {
  add_norms_and_mlps(ops, llama_norm(ops), hidden_act(ops));
  if (ops.setting<std::int64_t>("n_shared_experts", default_shared_experts) != 0) {
    add_glu(ops, "moe.shared_glu", hidden_act(ops),
            ops.size("moe_intermediate_size", 0) * ops.size("n_shared_experts", default_shared_experts));
  }
  OpSpec lora_norm = llama_norm(ops);
  lora_norm.eps = 1e-6;  // these two never get "rms_norm_eps"
  for (const auto& [name, key] : {std::pair{"attn.q_norm", "q_lora_rank"}, {"attn.kv_norm", "kv_lora_rank"}}) {
    if (const std::int64_t width = ops.size(key, 0); width > 0) {
      add_before_product(ops, name, with_width(lora_norm, width));
    }
  }

  // Only the end of a head turns, and all heads of the keys share that part.
  const std::int64_t heads = ops.size("num_attention_heads", default_heads);
  const std::int64_t turning = ops.size("qk_rope_head_dim", 64);
  const std::int64_t still = ops.size("qk_nope_head_dim", 128);
  ops.add("attn.k_rope", with_rope(with_width({.kind = OpKind::add}, turning), rope));
  rope.dims = static_cast<int>(turning);
  rope.offset = static_cast<int>(still);
  ops.add("attn.q_rope", with_rope({.kind = OpKind::add, .shape = {kDynamic, heads, still + turning}}, rope));

  // Attention on the compressed keys: they are one head, whose front also serves as the values.
  const std::int64_t latent = ops.size("kv_lora_rank", 512);
  OpSpec qkv = cache_write({.queries = heads, .keys = 1, .width = latent + turning});
  qkv.tensors = qkv.tensors - RoleSet{Role::v_cache};
  rope.offset = static_cast<int>(latent);
  ops.add("attn.latent_qkv", with_rope(qkv, rope));
}

}  // namespace

void add_llama(ModelOps& ops) { add_like_llama(ops, {.queries = 32}); }
void add_mistral(ModelOps& ops) { add_like_llama(ops, {.queries = 32, .keys = 8}); }
void add_mixtral(ModelOps& ops) { add_like_llama(ops, {.queries = 32, .keys = 8}, 1e-5); }
void add_qwen2(ModelOps& ops) { add_like_llama(ops, {.queries = 32, .keys = 32}); }
void add_qwen2_moe(ModelOps& ops) { add_like_llama(ops, {.queries = 16, .keys = 16}); }
void add_qwen3(ModelOps& ops) { add_like_qwen3(ops, {.queries = 32, .keys = 32, .width = 128}); }
void add_qwen3_moe(ModelOps& ops) { add_like_qwen3(ops, {.queries = 32, .keys = 4}); }

void add_qwen3_next(ModelOps& ops) {
  add_norms_and_mlps(ops, gemma_norm(ops), hidden_act(ops));
  const HeadSizes heads = heads_of(ops, {.queries = 16, .keys = 2, .width = 256});
  add_normed_attention(ops, gemma_norm(ops), heads, partial_rope(ops, heads, 0.25));
  // By heads, because each head's gate lies after its query in the projection.
  add_before_product(ops, "attn.gate",
                     {.kind = OpKind::activation,
                      .shape = {kDynamic, heads.queries, heads.width},
                      .tensors = {Role::gate},
                      .activation = Activation::sigmoid});

  // The layers of linear attention. Unlike the other norms, the gated one has no offset on its weight.
  ops.add("linear_attn.qk_norm",
          {.kind = OpKind::l2_norm, .shape = {kDynamic, kDynamic, ops.size("linear_key_head_dim", 128)}, .eps = 1e-6});
  OpSpec gated_norm = with_shape(llama_norm(ops), {kDynamic, kDynamic, ops.size("linear_value_head_dim", 128)});
  gated_norm.tensors.add(Role::gate);
  gated_norm.activation = Activation::silu;
  add_before_product(ops, "linear_attn.gated_norm", gated_norm);
}

void add_phi3(ModelOps& ops) {
  add_norms_and_mlps(ops, llama_norm(ops, 1e-5), hidden_act(ops));
  const HeadSizes heads = heads_of(ops, {.queries = 32});
  add_attention(ops, heads, partial_rope(ops, heads, 1));
}

// The first Gemma's files say "gelu", and mean the tanh form.
void add_gemma(ModelOps& ops) {
  const bool overridden = !ops.setting<std::string>("hidden_activation", "").empty();
  Activation activation = activation_in(ops, overridden ? "hidden_activation" : "hidden_act", "gelu");
  if (!overridden && activation == Activation::gelu) activation = Activation::gelu_tanh;
  add_norms_and_mlps(ops, gemma_norm(ops), activation);
  add_attention(ops, heads_of(ops, {.queries = 16, .keys = 16, .width = 256}));
}

void add_gemma2(ModelOps& ops) {
  add_gemma2_norms_and_mlp(ops);
  add_attention(ops, heads_of(ops, {.queries = 8, .keys = 4, .width = 256}));
}

void add_gemma3(ModelOps& ops) {
  add_gemma2_norms_and_mlp(ops);
  add_normed_attention(ops, gemma_norm(ops), heads_of(ops, {.queries = 8, .keys = 4, .width = 256}));
}

void add_gemma3_with_vision(ModelOps& ops) {
  if (ops.model().find("text_config") == nullptr || ops.is_null("text_config")) {
    refuse_key("text_config", "is required");
  }
  ops.add_part("text_config", add_gemma3);
  ops.add_part("vision_config", [](ModelOps& vision) {
    const std::int64_t width = vision.size("hidden_size");
    const auto eps = vision.setting<double>("layer_norm_eps", 1e-6);
    vision.add("vision.norm",
               with_width({.kind = OpKind::layer_norm, .tensors = {Role::weight, Role::bias}, .eps = eps}, width));
    vision.add(
        "vision.projector_norm",
        with_width({.kind = OpKind::rms_norm, .tensors = {Role::weight}, .eps = eps, .weight_offset = 1}, width));
  });
}

void add_deepseek_v2(ModelOps& ops) {
  add_deepseek(ops, 32, 2, {.style = RopeStyle::interleaved, .table_dtype = DType::f32});
}

void add_deepseek_v3(ModelOps& ops) {
  const bool interleaved = ops.setting<bool>("rope_interleave", !ops.is_null("rope_interleave"));
  add_deepseek(ops, 128, 1, {.style = interleaved ? RopeStyle::interleaved : RopeStyle::half});
}

void add_gpt_oss(ModelOps& ops) {
  add_hidden_norms(ops, olmo_norm(ops, 1e-5), ops.size("hidden_size"));
  add_attention(ops, heads_of(ops, {.queries = 64, .keys = 8, .width = 64}));
  // The experts ignore "hidden_act". Their v * sigmoid(alpha * v) is built in for one alpha.
  constexpr double kQuickGeluAlpha = 1.702;
  if (const auto alpha = ops.setting<double>("swiglu_alpha", kQuickGeluAlpha); alpha != kQuickGeluAlpha) {
    refuse_key("swiglu_alpha", "is {}; the built-in gate has {}", alpha, kQuickGeluAlpha);
  }
  add_expert_glu(ops, {.kind = OpKind::activation,
                       .shape = {kDynamic, 2 * ops.size("intermediate_size", 2880)},
                       .activation = Activation::quick_gelu,
                       .gated = true,
                       .gate_layout = GateLayout::interleaved,
                       .gate_limit = ops.setting<double>("swiglu_limit", 7),
                       .up_offset = 1});
}

void add_olmo2(ModelOps& ops) {
  // Its norms come after attention and the MLP, and the residual is added to their result: it goes in as the shift.
  const OpSpec norm = with_width(olmo_norm(ops, 1e-5), ops.size("hidden_size"));
  OpSpec norm_add = norm;
  norm_add.tensors.add(Role::mod_shift);
  ops.add("norm", norm);
  ops.add("norm_add", norm_add);
  add_gated_mlp(ops, hidden_act(ops), ops.size("intermediate_size", 0));

  // Queries and keys are normalized across all their heads, which qkv cannot do. So it only fills the cache.
  const HeadSizes heads = heads_of(ops, {.queries = 32});
  if (!heads.hold_pairs()) return;
  const Rope rope{.style = RopeStyle::half, .head_dim = static_cast<int>(heads.width), .table_dtype = DType::f32};
  for (const auto& [name, count] : {std::pair{"attn.q_norm", heads.queries}, {"attn.k_norm", heads.keys}}) {
    const OpSpec across_heads = with_width(norm, count * heads.width);
    ops.add(name, across_heads);
    ops.add(std::string(name) + "_rope", with_rope(across_heads, rope));
  }
  ops.add("attn.qkv", cache_write(heads));
}

}  // namespace fusejit::tools
