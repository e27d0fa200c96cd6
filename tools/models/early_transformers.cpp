// Transformers without a rotary embedding. The keys are those of the transformers library's config classes, where
// GPT-2 and T5 also take the usual names, such as "hidden_size", in the place of their own.
#include "tools/models/layer_ops.hpp"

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

void add_vit(ModelOps& ops) { add_encoder(ops, Readers::product); }

void add_bert(ModelOps& ops) {
  add_encoder(ops, Readers::product_and_residual);
  // As fusejit.l2_norm() of a pooled embedding.
  ops.add("embedding.l2_norm", with_width({.kind = OpKind::l2_norm}, ops.size("hidden_size")));
}

void add_t5(ModelOps& ops) {
  add_hidden_norms(ops,
                   {.kind = OpKind::rms_norm,
                    .tensors = {Role::weight},
                    .eps = ops.setting<double>("layer_norm_epsilon"),
                    .round_before_weight = true},
                   ops.size("hidden_size", ops.size("d_model")));
  add_plain_attention(ops, ops.size("num_attention_heads", ops.size("num_heads")),
                      ops.size("head_dim", ops.size("d_kv")));

  // The form is "NAME" or "gated-NAME", where "gated-gelu" means the tanh form. Two later keys override its parts.
  constexpr std::string_view kGated = "gated-";
  const auto form = lower_case(ops.setting<std::string>("feed_forward_proj"));
  const bool gated = form.starts_with(kGated);
  const std::string name = form == "gated-gelu" ? "gelu_new" : form.substr(gated ? kGated.size() : 0);
  const auto dense = ops.setting<std::string>("dense_act_fn", "");
  const Activation activation =
      dense.empty() ? activation_named("feed_forward_proj", name) : activation_named("dense_act_fn", dense);
  if (ops.setting<bool>("is_gated_act", gated)) {
    add_gated_mlp(ops, activation, ops.size("d_ff"));
  } else {
    add_plain_mlp(ops, activation, ops.size("d_ff"));
  }
}

constexpr std::string_view kEncoderDefaults =
    R"({"hidden_size": 768, "intermediate_size": 3072, "layer_norm_eps": 1e-12, "hidden_act": "gelu"})";
constexpr auto kEarlyTransformers = std::to_array<Family>({
    {"gpt2", add_gpt2,
     R"({"n_embd": 768, "n_head": 12, "layer_norm_epsilon": 1e-5, "activation_function": "gelu_new"})"},
    {"t5", add_t5,
     R"({"d_model": 512, "d_ff": 2048, "num_heads": 8, "d_kv": 64, "layer_norm_epsilon": 1e-6,
         "feed_forward_proj": "relu"})"},
    {"bert", add_bert, kEncoderDefaults},
    {"roberta", add_bert, kEncoderDefaults},
    {"vit", add_vit, kEncoderDefaults},
});

}  // namespace

constinit const std::span<const Family> early_transformers = kEarlyTransformers;

}  // namespace fusejit::tools
