// The ops of a model, from its Hugging Face config.json.
#pragma once

#include <optional>
#include <vector>

#include "runtime/spec/json.hpp"
#include "runtime/spec/op_spec.hpp"
#include "tools/models/product_inputs.hpp"

namespace fusejit::tools {

// What fusejit.torch.patch() makes for the model, and what a server calls between a layer's matrix products.
// Without `dtype`, it is the file's, or else f32. The specs are validated. Throws ConfigError.
std::vector<detail::OpSpec> ops_of_model(const detail::JsonObject& model, std::optional<DType> dtype,
                                         std::span<const ProductInput> inputs = {});

}  // namespace fusejit::tools
