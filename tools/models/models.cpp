#include <fmt/format.h>
#include <fmt/ranges.h>

#include "tools/models/families.hpp"

namespace fusejit::tools {
namespace {

using namespace detail;

constexpr std::int64_t kLargestSize = 1 << 24;
constexpr std::size_t kLongestList = 64;

const Family& family_of(const JsonObject& model) {
  std::string type;
  model.read(model.find("model_type") != nullptr ? "model_type" : "_class_name", type);
  return family_named(type);
}

DType stated_dtype(const JsonObject& model) {
  DType dtype = DType::f32;
  for (const char* key : {"torch_dtype", "dtype"}) {
    if (const Json* value = model.find(key); value != nullptr && !value->is_null()) model.read(key, dtype);
  }
  return dtype;
}

std::int64_t checked_size(std::string_view key, std::int64_t size) {
  if (size < 1 || size > kLargestSize) refuse_key(key, "has the size {}; it should be from 1 to 2^24", size);
  return size;
}

void add_family(const Family& family, ModelOps ops) {
  family.add(ops);
  if (family.add_decode_step != nullptr) family.add_decode_step(ops);
  if (const Json* layers = ops.model().find("per_layer_config"); layers != nullptr && !layers->empty()) {
    ops.leave_out(R"(the ops of the layers in "per_layer_config")", "init reads only the sizes that layers share");
  }
}

}  // namespace

const Family& family_named(std::string_view type) {
  std::vector<std::string_view> known;
  for (const auto group : {rotary_decoders, early_transformers, diffusion_models}) {
    for (const Family& family : group) {
      if (detail::lower_case(known.emplace_back(family.type)) == detail::lower_case(type)) return family;
    }
  }
  throw ConfigError(fmt::format(
      "{}; the model types that fusejit knows are {}",
      type.empty() ? R"(it has no "model_type" or "_class_name")" : "the model type is " + detail::in_quotes(type),
      fmt::join(known, ", ")));
}

std::int64_t ModelOps::size(std::string_view key, std::optional<std::int64_t> fallback) const {
  const auto value = setting(key, fallback);
  return value == fallback ? value : checked_size(key, value);
}

std::vector<std::int64_t> ModelOps::sizes(std::string_view key) const {
  const auto values = setting<std::vector<std::int64_t>>(key);
  if (values.empty() || values.size() > kLongestList) {
    refuse_key(key, "has {} sizes; it should have 1 to {}", values.size(), kLongestList);
  }
  for (const std::int64_t value : values) checked_size(key, value);
  return values;
}

void ModelOps::add(std::string name, OpSpec spec) {
  spec.name = std::move(name);
  spec.dtype = dtype_;
  summary_.ops.push_back(within(describe(spec), [&] { return validated(spec); }));
}

void ModelOps::add_or_leave_out(const std::string& name, OpSpec spec, std::optional<DType> dtype) {
  spec.name = name;
  spec.dtype = dtype.value_or(dtype_);
  try {
    summary_.ops.push_back(validated(spec));
  } catch (const ConfigError& refusal) {
    leave_out(name, refusal.what());
  }
}

void ModelOps::leave_out(std::string_view thing, std::string_view reason) {
  summary_.left_out.insert(fmt::format("{}: {}", thing, reason));
}

void ModelOps::add_part(std::string_view key, const Family& family) {
  const auto add_from = [&](const JsonObject& settings) {
    add_family(family, {settings, family, dtype_, quantization_, summary_});
  };
  if (model_.find(key) == nullptr || is_null(key)) {
    add_from(JsonObject(Json::object()));
  } else {
    model_.enter(key, add_from);
  }
}

ModelSummary summarize_model(const JsonObject& model, std::optional<DType> dtype, const Quantization& quantization) {
  const Family& family = family_of(model);
  ModelSummary summary{.ops = {}, .left_out = quantization.left_out};
  add_family(family, {model, family, dtype ? *dtype : stated_dtype(model), quantization, summary});
  return summary;
}

}  // namespace fusejit::tools
