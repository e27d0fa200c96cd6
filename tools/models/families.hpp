// What each family of models adds to a list of ops.
#pragma once

#include "tools/models/models.hpp"

namespace fusejit::tools {

class ModelOps {
 public:
  ModelOps(const detail::JsonObject& model, DType dtype, std::span<const ProductInput> inputs = {})
      : model_(model), dtype_(dtype), product_inputs_(inputs) {}

  [[nodiscard]] const detail::JsonObject& model() const { return model_; }
  [[nodiscard]] std::span<const ProductInput> product_inputs() const { return product_inputs_; }

  // Whether the file has the key, with the value null.
  [[nodiscard]] bool is_null(std::string_view key) const {
    const detail::Json* value = model_.find(key);
    return value != nullptr && value->is_null();
  }

  // A key that is absent or null has the fallback, or else is an error.
  template <class T>
  [[nodiscard]] T setting(std::string_view key, std::optional<T> fallback = std::nullopt) const {
    if (!is_null(key)) model_.read(key, fallback);
    if (!fallback) detail::refuse_key(key, "is required");
    return *fallback;
  }

  // A setting from 1 to 2^24, or a fallback of 0 for none.
  [[nodiscard]] std::int64_t size(std::string_view key, std::optional<std::int64_t> fallback = std::nullopt) const;
  [[nodiscard]] std::vector<std::int64_t> sizes(std::string_view key) const;

  // Gives the op its name and dtype.
  void add(std::string name, detail::OpSpec spec);
  // For a part of the model whose settings are an object of their own, if there is one.
  void add_part(std::string_view key, void (*add_ops)(ModelOps&));
  [[nodiscard]] const std::vector<detail::OpSpec>& all() const { return ops_; }

 private:
  const detail::JsonObject& model_;
  DType dtype_;
  std::span<const ProductInput> product_inputs_;
  std::vector<detail::OpSpec> ops_;
};

void add_llama(ModelOps& ops);
void add_mistral(ModelOps& ops);
void add_mixtral(ModelOps& ops);
void add_qwen2(ModelOps& ops);
void add_qwen2_moe(ModelOps& ops);
void add_qwen3(ModelOps& ops);
void add_qwen3_moe(ModelOps& ops);
void add_qwen3_next(ModelOps& ops);
void add_phi3(ModelOps& ops);
void add_gemma(ModelOps& ops);
void add_gemma2(ModelOps& ops);
void add_gemma3(ModelOps& ops);
void add_gemma3_with_vision(ModelOps& ops);
void add_deepseek_v2(ModelOps& ops);
void add_deepseek_v3(ModelOps& ops);
void add_gpt_oss(ModelOps& ops);
void add_olmo2(ModelOps& ops);

void add_gpt2(ModelOps& ops);
void add_vit(ModelOps& ops);
void add_bert(ModelOps& ops);
void add_t5(ModelOps& ops);

void add_unet(ModelOps& ops);
void add_vae(ModelOps& ops);

}  // namespace fusejit::tools
