#include "tools/models/product_inputs.hpp"

#include <algorithm>
#include <array>
#include <string>

#include "runtime/spec/formats.hpp"

namespace fusejit::tools {
namespace {

using namespace detail;

constexpr int kFp8Group = 128;

constexpr auto kProductInputs = std::to_array<ProductInput>({
    {"fp8",
     {.dtype = DType::fp8_e4m3,
      .mode = QuantMode::per_group,
      .group_size = kFp8Group,
      .scale_layout = ScaleLayout::column_major}},
    {"mxfp8", {.dtype = DType::fp8_e4m3, .mode = QuantMode::mx, .scale_layout = ScaleLayout::swizzled}},
    {"mxfp4", {.dtype = DType::fp4_e2m1, .mode = QuantMode::mx, .scale_layout = ScaleLayout::swizzled}},
    {"nvfp4", {.dtype = DType::fp4_e2m1, .mode = QuantMode::nvfp4, .scale_layout = ScaleLayout::swizzled}},
});

// Null if there is none.
Json member(const Json& object, const char* key) { return object.is_object() ? object.value(key, Json()) : Json(); }

std::string lower_text(const Json& object, const char* key) {
  const Json value = member(object, key);
  return value.is_string() ? lower_case(value.get<std::string>()) : "";
}

// compressed-tensors describes the input of each group of layers.
bool some_layers_take(const Json& quantization, const Quant& quant) {
  return std::ranges::any_of(member(quantization, "config_groups"), [&](const Json& layers) {
    const Json input = member(layers, "input_activations");
    return lower_text(input, "type") == "float" && member(input, "num_bits") == format_of(quant.dtype).bits &&
           member(input, "group_size") == group_of(quant);
  });
}

bool is_named(const Json& quantization, std::string_view name) {
  if (name == "fp8") return member(quantization, "weight_block_size") == Json{kFp8Group, kFp8Group};
  // ModelOpt names the weights' format and then any other of the input, as in W4A8_MXFP4_MXFP8 and NVFP4_AWQ.
  const std::string algorithm = lower_text(quantization, "quant_algo");
  if (algorithm.starts_with(name) || (algorithm.starts_with("w4a8") && name == "mxfp8" && algorithm.ends_with(name))) {
    return true;
  }
  // This says only what the weights are. Products with mxfp4 weights take either MX format.
  const std::string method = lower_text(quantization, "quant_method");
  return method == name || (method == "mxfp4" && name == "mxfp8");
}

}  // namespace

std::vector<ProductInput> product_inputs(const Json& quantization, std::span<const Target> targets) {
  std::vector<ProductInput> inputs;
  for (ProductInput input : kProductInputs) {
    if (!is_named(quantization, input.name) && !some_layers_take(quantization, input.quant)) continue;
    if (input.quant.mode == QuantMode::per_group && lower_text(quantization, "scale_fmt") == "ue8m0") {
      input.quant.power_of_two = true;
      if (!targets.empty() && std::ranges::min(targets).sm >= 100) input.quant.scale_layout = ScaleLayout::packed_ue8m0;
    }
    inputs.push_back(input);
  }
  return inputs;
}

}  // namespace fusejit::tools
