// The ops of a model, from its Hugging Face config.json.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "runtime/spec/json.hpp"
#include "runtime/spec/op_spec.hpp"
#include "tools/models/quantization.hpp"

namespace fusejit::tools {

struct ModelSummary {
  std::vector<detail::OpSpec> ops;  // validated
  std::set<std::string> left_out;   // what the file asks for and no op computes, as "<thing>: <reason>"
};

// What fusejit.torch.patch() makes for the model, and what a server calls between a layer's matrix products.
// Without `dtype`, it is the file's, or else f32. Throws ConfigError.
ModelSummary summarize_model(const detail::JsonObject& model, std::optional<DType> dtype,
                             const Quantization& quantization);

}  // namespace fusejit::tools
