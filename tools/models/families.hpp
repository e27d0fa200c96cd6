// The families of models, and what each adds to a list of ops.
#pragma once

#include "tools/models/models.hpp"

namespace fusejit::tools {

class ModelOps;

struct Family {
  std::string_view type;  // transformers' model_type, or diffusers' _class_name
  void (*add)(ModelOps&);
  std::string_view defaults;  // a JSON object: what those libraries take for the keys that a file leaves out
  void (*add_decode_step)(ModelOps&) = nullptr;
};

// The defaults are those of transformers 5.27 and diffusers 0.44.
extern const std::span<const Family> rotary_decoders, early_transformers, diffusion_models;

// Throws a ConfigError that lists the types, unless `type` is one of them.
const Family& family_named(std::string_view type);

// A model's settings, and the summary that a family adds to.
class ModelOps {
 public:
  ModelOps(const detail::JsonObject& model, const Family& family, DType dtype, const Quantization& quantization,
           ModelSummary& summary)
      : model_(model),
        defaults_(detail::parse_json(family.defaults)),
        dtype_(dtype),
        quantization_(quantization),
        summary_(summary) {}

  [[nodiscard]] const detail::JsonObject& model() const { return model_; }
  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] const Quantization& quantization() const { return quantization_; }

  // Whether the file has the key, with the value null.
  [[nodiscard]] bool is_null(std::string_view key) const {
    const detail::Json* value = model_.find(key);
    return value != nullptr && value->is_null();
  }

  // A key that is absent or null has the family's default, or else the fallback, or else is an error.
  template <class T>
  [[nodiscard]] T setting(std::string_view key, std::optional<T> fallback = std::nullopt) const {
    detail::JsonObject(defaults_).read(key, fallback);
    if (!is_null(key)) model_.read(key, fallback);
    if (!fallback) detail::refuse_key(key, "is required");
    return *fallback;
  }

  // A setting from 1 to 2^24. With a fallback of 0 it may also be 0, for none.
  [[nodiscard]] std::int64_t size(std::string_view key, std::optional<std::int64_t> fallback = std::nullopt) const;
  [[nodiscard]] std::vector<std::int64_t> sizes(std::string_view key) const;

  // Gives the op its name and the model's dtype, or else `dtype`.
  void add(std::string name, detail::OpSpec spec);
  void add_or_leave_out(const std::string& name, detail::OpSpec spec, std::optional<DType> dtype = {});
  void leave_out(std::string_view thing, std::string_view reason);
  // For a part of the model whose settings are an object of their own. Without that object it has its defaults.
  void add_part(std::string_view key, const Family& family);

 private:
  const detail::JsonObject& model_;
  detail::Json defaults_;
  DType dtype_;
  const Quantization& quantization_;
  ModelSummary& summary_;
};

}  // namespace fusejit::tools
