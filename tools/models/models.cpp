#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "tools/models/families.hpp"

namespace fusejit::tools {
namespace {

using namespace detail;

constexpr std::int64_t kLargestSize = 1 << 24;
constexpr std::size_t kLongestList = 64;

struct Family {
  std::string_view type;  // transformers' model_type, or diffusers' _class_name
  void (*add)(ModelOps&);
};

constexpr auto kFamilies = std::to_array<Family>({
    {"llama", add_llama},
    {"mistral", add_mistral},
    {"mixtral", add_mixtral},
    {"qwen2", add_qwen2},
    {"qwen2_moe", add_qwen2_moe},
    {"qwen3", add_qwen3},
    {"qwen3_moe", add_qwen3_moe},
    {"qwen3_next", add_qwen3_next},
    {"phi3", add_phi3},
    {"gemma", add_gemma},
    {"gemma2", add_gemma2},
    {"gemma3", add_gemma3_with_vision},
    {"gemma3_text", add_gemma3},
    {"deepseek_v2", add_deepseek_v2},
    {"deepseek_v3", add_deepseek_v3},
    {"gpt_oss", add_gpt_oss},
    {"olmo2", add_olmo2},
    {"gpt2", add_gpt2},
    {"t5", add_t5},
    {"bert", add_bert},
    {"roberta", add_bert},
    {"vit", add_vit},
    {"UNet2DConditionModel", add_unet},
    {"UNet2DModel", add_unet},
    {"AutoencoderKL", add_vae},
});

const Family& family_of(const JsonObject& model) {
  const char* key = model.find("model_type") != nullptr ? "model_type" : "_class_name";
  std::string type;
  model.read(key, type);
  std::vector<std::string_view> known;
  for (const Family& family : kFamilies) {
    if (lower_case(known.emplace_back(family.type)) == lower_case(type)) return family;
  }
  throw ConfigError(
      fmt::format("{}; the model types that fusejit knows are {}",
                  type.empty() ? R"(it has no "model_type" or "_class_name")" : "the model type is " + in_quotes(type),
                  fmt::join(known, ", ")));
}

DType stated_dtype(const JsonObject& model, DType fallback) {
  const ModelOps settings(model, fallback);
  return settings.setting<DType>("dtype", settings.setting<DType>("torch_dtype", fallback));
}

std::int64_t checked_size(std::string_view key, std::int64_t size) {
  if (size < 1 || size > kLargestSize) refuse_key(key, "has the size {}; it should be from 1 to 2^24", size);
  return size;
}

}  // namespace

std::int64_t ModelOps::size(std::string_view key, std::optional<std::int64_t> fallback) const {
  const auto value = setting(key, fallback);
  return value == fallback ? value : checked_size(key, value);
}

std::vector<std::int64_t> ModelOps::sizes(std::string_view key) const {
  std::vector<std::int64_t> values;
  model_.require(key, values);
  if (values.empty() || values.size() > kLongestList) {
    refuse_key(key, "has {} sizes; it should have 1 to {}", values.size(), kLongestList);
  }
  for (const std::int64_t value : values) checked_size(key, value);
  return values;
}

void ModelOps::add(std::string name, OpSpec spec) {
  spec.name = std::move(name);
  spec.dtype = dtype_;
  ops_.push_back(within(describe(spec), [&] { return validated(spec); }));
}

void ModelOps::add_part(std::string_view key, void (*add_ops)(ModelOps&)) {
  if (is_null(key)) return;
  model_.enter(key, [&](const JsonObject& settings) {
    ModelOps part(settings, dtype_, product_inputs_);
    add_ops(part);
    ops_.insert(ops_.end(), part.ops_.begin(), part.ops_.end());
  });
}

std::vector<OpSpec> ops_of_model(const JsonObject& model, std::optional<DType> dtype,
                                 std::span<const ProductInput> inputs) {
  const Family& family = family_of(model);
  ModelOps ops(model, dtype ? *dtype : stated_dtype(model, DType::f32), inputs);
  family.add(ops);
  return ops.all();
}

}  // namespace fusejit::tools
