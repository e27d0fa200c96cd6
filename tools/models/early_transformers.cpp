// Transformers without a rotary embedding. The keys are those of the transformers library's config classes, where
// GPT-2 and T5 also take the usual names, such as "hidden_size", in the place of their own.
#include "tools/models/decode_step.hpp"

namespace fusejit::tools {
namespace {

using namespace detail;

OpSpec layer_norm_with(const ModelOps& ops, std::string_view eps_key) {
  return {.kind = OpKind::layer_norm, .tensors = {Role::weight, Role::bias}, .eps = ops.setting<double>(eps_key)};
}

void add_encoder(ModelOps& ops, Readers readers) {
  const OpSpec norm = with_width(layer_norm_with(ops, "layer_norm_eps"), ops.size("hidden_size"));
  add_before_product(ops, "norm", norm, readers);
  add_before_product(ops, "add_norm", with_residual(norm), readers);
  add_plain_mlp(ops, activation_in(ops, "hidden_act"), ops.size("intermediate_size"));
}

void add_plain_attention(ModelOps& ops, std::int64_t count, std::int64_t width) {
  const HeadSizes heads{.queries = count, .keys = count, .width = width};
  if (can_pair(ops, heads, "attn.qkv")) add_cache_write(ops, "attn.qkv", cache_write(heads));
}

void add_gpt2(ModelOps& ops) {
  const std::int64_t width = ops.size("hidden_size", ops.size("n_embd"));
  add_hidden_norms(ops, layer_norm_with(ops, "layer_norm_epsilon"), width);
  add_plain_mlp(ops, activation_in(ops, "activation_function"), ops.size("n_inner", 4 * width));
  const std::int64_t heads = ops.size("num_attention_heads", ops.size("n_head"));
  add_plain_attention(ops, heads, width / heads);
}

void add_gpt2_step(ModelOps& ops) {
  const std::int64_t width = ops.size("hidden_size", ops.size("n_embd"));
  const std::int64_t heads = ops.size("num_attention_heads", ops.size("n_head"));
  DecodeStep step(ops, layer_norm_with(ops, "layer_norm_epsilon"), width, Norms::before, /*transposed=*/true);
  step.add_entry("qkv_proj", {{3 * width, true}});
  OpSpec attention = attention_of({.queries = heads, .keys = heads, .width = width / heads});
  if (!ops.setting<bool>("scale_attn_weights", true)) attention.softmax_scale = 1;
  if (ops.setting<bool>("scale_attn_by_inverse_layer_idx", false)) {
    step.leave_out("attention's scale for each layer", "divide softmax_scale by the layer's number at the launch");
  }
  step.add_attention(attention);
  if (ops.setting<bool>("add_cross_attention", false)) step.leave_out("cross_attention", "init knows only T5's");
  step.add_exit("o_proj", width, true);
  step.add_plain_mlp(activation_in(ops, "activation_function"), ops.size("n_inner", 4 * width), true);
}

void add_vit(ModelOps& ops) { add_encoder(ops, Readers::product); }

void add_bert(ModelOps& ops) {
  add_encoder(ops, Readers::product_and_residual);
  // As fusejit.l2_norm() of a pooled embedding.
  ops.add("embedding.l2_norm", with_width({.kind = OpKind::l2_norm}, ops.size("hidden_size")));
}

struct T5Layer {
  OpSpec norm;
  std::int64_t width;
  HeadSizes heads;
  Activation activation;
  bool gated;
};

T5Layer t5_layer(const ModelOps& ops) {
  // The form is "NAME" or "gated-NAME", where "gated-gelu" means the tanh form. Two later keys override its parts.
  constexpr std::string_view kGated = "gated-";
  const auto form = lower_case(ops.setting<std::string>("feed_forward_proj"));
  const bool gated = form.starts_with(kGated);
  const std::string name = form == "gated-gelu" ? "gelu_new" : form.substr(gated ? kGated.size() : 0);
  const auto dense = ops.setting<std::string>("dense_act_fn", "");
  const std::int64_t heads = ops.size("num_attention_heads", ops.size("num_heads"));
  return {.norm = {.kind = OpKind::rms_norm,
                   .tensors = {Role::weight},
                   .eps = ops.setting<double>("layer_norm_epsilon"),
                   .round_before_weight = true},
          .width = ops.size("hidden_size", ops.size("d_model")),
          .heads = {.queries = heads, .keys = heads, .width = ops.size("head_dim", ops.size("d_kv"))},
          .activation =
              dense.empty() ? activation_named("feed_forward_proj", name) : activation_named("dense_act_fn", dense),
          .gated = ops.setting<bool>("is_gated_act", gated)};
}

void add_t5(ModelOps& ops) {
  const T5Layer layer = t5_layer(ops);
  add_hidden_norms(ops, layer.norm, layer.width);
  add_plain_attention(ops, layer.heads.queries, layer.heads.width);
  (layer.gated ? add_gated_mlp : add_plain_mlp)(ops, layer.activation, ops.size("d_ff"));
}

// The scores are not scaled. Those among the decoder's own tokens get a bias by distance, which goes in as the mask.
void add_t5_step(ModelOps& ops) {
  const T5Layer layer = t5_layer(ops);
  OpSpec attention = attention_of(layer.heads);
  attention.softmax_scale = 1;
  OpSpec across = attention;
  across.tensors = {Role::mask};
  attention.tensors.add(Role::mask);
  attention.mask_dtype = ops.dtype();

  DecodeStep step(ops, layer.norm, layer.width);
  step.add_projections(layer.heads, false, false);
  step.add_attention(attention);
  step.add_entry("cross_q_proj", {{layer.heads.queries * layer.heads.width}});
  step.add("cross_attention", across);
  if (layer.gated) {
    step.add_gated_mlp(layer.activation, ops.size("d_ff"));
  } else {
    step.add_plain_mlp(layer.activation, ops.size("d_ff"));
  }
}

constexpr std::string_view kEncoderDefaults =
    R"({"hidden_size": 768, "intermediate_size": 3072, "layer_norm_eps": 1e-12, "hidden_act": "gelu"})";
constexpr auto kEarlyTransformers = std::to_array<Family>({
    {"gpt2", add_gpt2,
     R"({"n_embd": 768, "n_head": 12, "layer_norm_epsilon": 1e-5, "activation_function": "gelu_new",
         "vocab_size": 50257})",
     add_gpt2_step},
    {"t5", add_t5,
     R"({"d_model": 512, "d_ff": 2048, "num_heads": 8, "d_kv": 64, "layer_norm_epsilon": 1e-6,
         "feed_forward_proj": "relu", "vocab_size": 32128})",
     add_t5_step},
    {"bert", add_bert, kEncoderDefaults},
    {"roberta", add_bert, kEncoderDefaults},
    {"vit", add_vit, kEncoderDefaults},
});

}  // namespace

constinit const std::span<const Family> early_transformers = kEarlyTransformers;

}  // namespace fusejit::tools
