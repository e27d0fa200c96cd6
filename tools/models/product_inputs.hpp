// The formats in which a quantized checkpoint's matrix products take their input.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "runtime/spec/json.hpp"
#include "runtime/spec/target.hpp"

namespace fusejit::tools {

struct ProductInput {
  std::string_view name;
  Quant quant;
};

// From a "quantization_config" of transformers, compressed-tensors or ModelOpt. Nothing for any other scheme, or for
// what is no object.
std::vector<ProductInput> product_inputs(const detail::Json& quantization, std::span<const detail::Target> targets);

}  // namespace fusejit::tools
