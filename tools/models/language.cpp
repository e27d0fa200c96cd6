// Transformers. The keys and their defaults are those of the transformers library's config classes.
#include "tools/models/families.hpp"

namespace fusejit::tools {
namespace {

using namespace detail;

constexpr int kFp8Group = 128;

// Nothing for a function that is not built in.
std::optional<Activation> activation_named(std::string_view name) {
  if (name == "gelu_new" || name == "gelu_pytorch_tanh" || name == "gelu_fast") return Activation::gelu_tanh;
  if (name == "silu" || name == "swish") return Activation::silu;
  if (name == "gelu") return Activation::gelu;
  if (name == "relu") return Activation::relu;
  return std::nullopt;
}

OpSpec with_width(OpSpec spec, std::int64_t width) {
  spec.shape = {kDynamic, width};
  return spec;
}

OpSpec with_residual(OpSpec spec) {
  spec.tensors = spec.tensors | RoleSet{Role::residual, Role::residual_out};
  return spec;
}

// Also with fp8 output, if the model's weights are in fp8 blocks, whose products take their input so.
void add_before_product(ModelOps& ops, const std::string& name, OpSpec spec) {
  ops.add(name, spec);
  const Json* quantization = ops.model().find("quantization_config");
  if (quantization == nullptr || !quantization->is_object() ||
      quantization->value("weight_block_size", Json()) != Json{kFp8Group, kFp8Group} ||
      spec.shape[1] / (spec.gated ? 2 : 1) % kFp8Group != 0) {
    return;
  }
  spec.quant = {.dtype = DType::fp8_e4m3, .mode = QuantMode::per_group, .group_size = kFp8Group};
  ops.add(name + ".fp8", spec);
}

OpSpec llama_norm(const ModelOps& ops) {
  return {.kind = OpKind::rms_norm,
          .tensors = {Role::weight},
          .eps = ops.setting<double>("rms_norm_eps", 1e-6),
          .round_before_weight = true};
}

OpSpec gemma_norm(const ModelOps& ops) {
  OpSpec norm = llama_norm(ops);
  norm.weight_offset = 1;
  norm.round_before_weight = false;
  return norm;
}

void add_decoder(ModelOps& ops, const OpSpec& norm, const std::string& activation_name) {
  const OpSpec hidden_norm = with_width(norm, ops.size("hidden_size"));
  add_before_product(ops, "norm", hidden_norm);
  add_before_product(ops, "add_norm", with_residual(hidden_norm));
  const auto activation = activation_named(activation_name);
  for (const auto& [name, key] : {std::pair{"mlp.glu", "intermediate_size"}, {"moe.glu", "moe_intermediate_size"}}) {
    if (const std::int64_t width = ops.size(key, 0); width > 0 && activation) {
      add_before_product(ops, name,
                         with_width({.kind = OpKind::activation, .activation = *activation, .gated = true}, 2 * width));
    }
  }
}

void add_layer_norm_model(ModelOps& ops, std::int64_t width, double eps, const std::string& activation_name) {
  const OpSpec norm =
      with_width({.kind = OpKind::layer_norm, .tensors = {Role::weight, Role::bias}, .eps = eps}, width);
  ops.add("norm", norm);
  ops.add("add_norm", with_residual(norm));
  if (const auto activation = activation_named(activation_name)) {
    ops.add("mlp.activation", with_width({.kind = OpKind::activation, .activation = *activation}, kDynamic));
  }
}

}  // namespace

void add_llama(ModelOps& ops) { add_decoder(ops, llama_norm(ops), ops.setting<std::string>("hidden_act", "silu")); }

void add_qwen3(ModelOps& ops) {
  add_llama(ops);
  const bool has_experts = ops.size("moe_intermediate_size", 0) > 0;
  OpSpec norm = llama_norm(ops);
  norm.shape = {
      kDynamic, kDynamic,
      ops.size("head_dim", has_experts ? ops.size("hidden_size") / ops.size("num_attention_heads", 32) : 128)};
  ops.add("attn.qk_norm", norm);
}

// The first Gemma's files say "gelu" under another key, and mean the tanh form.
void add_gemma(ModelOps& ops) {
  add_decoder(ops, gemma_norm(ops), ops.setting<std::string>("hidden_activation", "gelu_pytorch_tanh"));
}

void add_gemma3(ModelOps& ops) {
  add_gemma(ops);
  OpSpec norm = gemma_norm(ops);
  norm.shape = {kDynamic, kDynamic, ops.size("head_dim", 256)};
  ops.add("attn.qk_norm", norm);
}

void add_gemma3_with_vision(ModelOps& ops) {
  if (ops.model().find("text_config") == nullptr) refuse_key("text_config", "is required");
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

void add_deepseek(ModelOps& ops) {
  add_llama(ops);
  for (const auto& [name, key] : {std::pair{"attn.q_norm", "q_lora_rank"}, {"attn.kv_norm", "kv_lora_rank"}}) {
    if (const std::int64_t width = ops.size(key, 0); width > 0) {
      add_before_product(ops, name, with_width(llama_norm(ops), width));
    }
  }
}

void add_gpt2(ModelOps& ops) {
  add_layer_norm_model(ops, ops.size("n_embd"), ops.setting<double>("layer_norm_epsilon", 1e-5),
                       ops.setting<std::string>("activation_function", "gelu_new"));
}

void add_bert(ModelOps& ops) {
  add_layer_norm_model(ops, ops.size("hidden_size"), ops.setting<double>("layer_norm_eps", 1e-12),
                       ops.setting<std::string>("hidden_act", "gelu"));
  // As fusejit.l2_norm() of a pooled embedding.
  ops.add("embedding.l2_norm", with_width({.kind = OpKind::l2_norm}, ops.size("hidden_size")));
}

}  // namespace fusejit::tools
