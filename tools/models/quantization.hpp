// What a checkpoint's quantization config asks of the ops between its matrix products.
#pragma once

#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "runtime/spec/json.hpp"
#include "runtime/spec/op_spec.hpp"
#include "runtime/spec/target.hpp"
#include "tools/models/weight_formats.hpp"

namespace fusejit::tools {

// A format in which some of the products take their input.
struct ProductInput {
  std::string name;
  Quant quant;
  detail::RoleSet tensors{};  // the inputs that the quantizer needs
};

struct Quantization {
  std::vector<ProductInput> inputs;  // each name once
  WeightFormats weights;
  bool has_fp8_cache = false;
  std::set<std::string> left_out;  // what no op is made for, as "<thing>: <reason>"
};

// From a "quantization_config" of transformers, compressed-tensors or ModelOpt, which is null for a checkpoint without
// one. It refuses nothing: whatever is not known to need no op ends up in `left_out`.
Quantization read_quantization(const detail::Json& config, std::span<const detail::Target> targets);

}  // namespace fusejit::tools
