// Transformers without a rotary embedding. The keys and their defaults are those of the transformers library's config
// classes.
#include "tools/models/layer_ops.hpp"

namespace fusejit::tools {
namespace {

using namespace detail;

void add_layer_norm_model(ModelOps& ops, std::int64_t width, double eps, Activation activation) {
  const OpSpec norm =
      with_width({.kind = OpKind::layer_norm, .tensors = {Role::weight, Role::bias}, .eps = eps}, width);
  ops.add("norm", norm);
  ops.add("add_norm", with_residual(norm));
  add_plain_mlp(ops, activation);
}

void add_cache_write(ModelOps& ops, std::int64_t count, std::int64_t width) {
  const HeadSizes heads{.queries = count, .keys = count, .width = width};
  if (heads.hold_pairs()) ops.add("attn.qkv", cache_write(heads));
}

}  // namespace

void add_gpt2(ModelOps& ops) {
  const std::int64_t width = ops.size("n_embd");
  add_layer_norm_model(ops, width, ops.setting<double>("layer_norm_epsilon", 1e-5),
                       activation_in(ops, "activation_function", "gelu_new"));
  if (const std::int64_t heads = ops.size("n_head", 0); heads > 0) add_cache_write(ops, heads, width / heads);
}

void add_vit(ModelOps& ops) {
  add_layer_norm_model(ops, ops.size("hidden_size"), ops.setting<double>("layer_norm_eps", 1e-12),
                       activation_in(ops, "hidden_act", "gelu"));
}

void add_bert(ModelOps& ops) {
  add_vit(ops);
  // As fusejit.l2_norm() of a pooled embedding.
  ops.add("embedding.l2_norm", with_width({.kind = OpKind::l2_norm}, ops.size("hidden_size")));
}

void add_t5(ModelOps& ops) {
  add_hidden_norms(ops,
                   {.kind = OpKind::rms_norm,
                    .tensors = {Role::weight},
                    .eps = ops.setting<double>("layer_norm_epsilon", 1e-6),
                    .round_before_weight = true},
                   ops.size("d_model"));
  add_cache_write(ops, ops.size("num_heads", 8), ops.size("d_kv", 64));

  // The form is "NAME" or "gated-NAME", where "gated-gelu" means the tanh form. Two later keys override its parts.
  constexpr std::string_view kGated = "gated-";
  const auto form = lower_case(ops.setting<std::string>("feed_forward_proj", "relu"));
  const bool gated = form.starts_with(kGated);
  const std::string name = form == "gated-gelu" ? "gelu_new" : form.substr(gated ? kGated.size() : 0);
  const auto dense = ops.setting<std::string>("dense_act_fn", "");
  const Activation activation =
      dense.empty() ? activation_named("feed_forward_proj", name) : activation_named("dense_act_fn", dense);
  if (ops.setting<bool>("is_gated_act", gated)) {
    add_gated_mlp(ops, activation, ops.size("d_ff", 2048));
  } else {
    add_plain_mlp(ops, activation);
  }
}

}  // namespace fusejit::tools
