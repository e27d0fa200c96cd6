#include "tools/models/quantization.hpp"

#include <algorithm>
#include <array>

#include "runtime/spec/formats.hpp"
#include "tools/models/loose_json.hpp"
#include "tools/models/product_settings.hpp"

namespace fusejit::tools {
namespace {

using namespace detail;

constexpr int kUsualGroup = 128;

// These methods of transformers multiply by an input that is not quantized.
constexpr auto kWeightOnlyMethods =
    std::to_array<std::string_view>({"aqlm", "awq", "eetq", "fusejit", "gguf", "gptq", "hqq", "sinq", "spqr", "vptq"});

bool is_group_size(const Json& size) { return size == 32 || size == 64 || size == kUsualGroup; }

std::string short_name(DType codes) { return codes == DType::int8 ? "int8" : "fp8"; }

ProductInput by_tensor(DType codes) { return {short_name(codes) + "_static", {.dtype = codes}, {Role::static_scale}}; }

ProductInput by_token(DType codes) {
  return {short_name(codes) + "_token", {.dtype = codes, .mode = QuantMode::per_token}};
}

ProductInput by_group(DType codes, int size) {
  return {
      size == kUsualGroup ? short_name(codes) : fmt::format("{}_group{}", short_name(codes), size),
      {.dtype = codes, .mode = QuantMode::per_group, .group_size = size, .scale_layout = ScaleLayout::column_major}};
}

ProductInput mx(DType codes) {
  return {fmt::format("mxfp{}", format_of(codes).bits),
          {.dtype = codes, .mode = QuantMode::mx, .scale_layout = ScaleLayout::swizzled}};
}

ProductInput nvfp4() {
  return {"nvfp4",
          {.dtype = DType::fp4_e2m1, .mode = QuantMode::nvfp4, .scale_layout = ScaleLayout::swizzled},
          {Role::static_scale}};
}

// From compressed-tensors' description of a tensor's quantization. Nothing if no op gives it.
std::optional<ProductInput> described_format(const Json& description) {
  if (!description.is_object() || member(description, "symmetric") == false) return std::nullopt;
  const Json bits = description.value("num_bits", Json(8));
  const std::string type = lower_text(description.value("type", Json("int")));
  const Json group = member(description, "group_size");
  if (type == "float" && bits == 4 && group == 16) return nvfp4();
  if (type == "float" && (bits == 4 || bits == 8) && group == 32) {
    return mx(bits == 4 ? DType::fp4_e2m1 : DType::fp8_e4m3);
  }
  if (bits != 8 || (type != "float" && type != "int")) return std::nullopt;

  const DType codes = type == "int" ? DType::int8 : DType::fp8_e4m3;
  const std::string strategy = lower_text(member(description, "strategy"));
  if (strategy == "token") return by_token(codes);
  if ((strategy == "group" || strategy.empty()) && is_group_size(group)) return by_group(codes, group.get<int>());
  const bool one_scale = strategy == "tensor" || (strategy.empty() && group.is_null());
  if (one_scale && member(description, "dynamic") != true) return by_tensor(codes);
  return std::nullopt;
}

// From the name of one of ModelOpt's algorithms, in which W4A8_MXFP4_FP8 has the weights' format and then the input's.
std::optional<ProductInput> named_format(std::string_view algorithm) {
  if (algorithm == "fp8_per_channel_per_token" || algorithm == "fp8_pc_pt") return by_token(DType::fp8_e4m3);
  // Although "wo" stands for weight only, servers run these products on fp8 inputs.
  if (algorithm.starts_with("fp8_pb_") || algorithm == "fp8_block_scales") {
    return by_group(DType::fp8_e4m3, kUsualGroup);
  }
  if (algorithm.starts_with("w4a8_")) algorithm.remove_prefix(algorithm.rfind('_') + 1);
  if (algorithm == "fp8" || algorithm == "awq") return by_tensor(DType::fp8_e4m3);
  if (algorithm == "w8a8_sq_per_channel") return by_tensor(DType::int8);
  if (algorithm.starts_with("mxfp8")) return mx(DType::fp8_e4m3);
  if (algorithm.starts_with("mxfp4")) return mx(DType::fp4_e2m1);
  if (algorithm.starts_with("nvfp4")) return nvfp4();
  return std::nullopt;
}

bool is_weight_only(const Json& config) {
  const std::string of_torchao = lower_text(member(member(member(config, "quant_type"), "default"), "_type"));
  return std::ranges::count(kWeightOnlyMethods, lower_text(member(config, "quant_method"))) != 0 ||
         member(config, "load_in_4bit") == true || of_torchao.ends_with("weightonlyconfig");
}

class QuantizationReader {
 public:
  explicit QuantizationReader(const Json& config) {
    const ProductSettings products = product_settings_of(config);
    for (const Json& layer : products.algorithms) read_algorithm(layer);
    for (const Json& group : products.groups) read_group(group);
    if (products.by_method) read_method(config);
    read_cache(config);
    if (const Json transforms = member(config, "transform_config"); !transforms.empty()) {
      found.left_out.insert(R"(the transforms in "transform_config": no op computes them)");
    }
  }

  Quantization found;

 private:
  void add(const ProductInput& input) {
    if (std::ranges::count(found.inputs, input.name, &ProductInput::name) == 0) found.inputs.push_back(input);
  }

  void leave_out(std::string_view thing, std::string_view key, const Json& value) {
    found.left_out.insert(fmt::format("{}: {}", thing, no_op_for(key, value)));
  }

  void leave_out_inputs(std::string_view key, const Json& value) {
    leave_out("the quantized inputs of products", key, value);
  }

  void read_algorithm(const Json& layer) {
    const Json name = member(layer, "quant_algo");
    const std::string algorithm = lower_text(name);
    if (algorithm.starts_with("w4a16") || algorithm.starts_with("w8a16")) return;
    const std::optional<ProductInput> input = named_format(algorithm);
    const Json group = member(layer, "group_size");
    if (!input) {
      leave_out_inputs("quant_algo", name);
    } else if (is_block_format(input->quant.mode) && algorithm == input->name && !group.is_null() &&
               group != group_of(input->quant)) {
      leave_out_inputs("group_size", group);
    } else {
      add(*input);
      if (algorithm.ends_with("_awq") || algorithm.ends_with("_svd") || algorithm.starts_with("w8a8_sq")) {
        leave_out("the factor for each channel before the quantizer (pre_quant_scale)", "quant_algo", name);
      }
    }
  }

  void read_group(const Json& group) {
    if (group.contains("quant_algo")) {
      read_algorithm(group);
    } else if (!group.is_object()) {
      leave_out_inputs("config_groups", group);
    } else if (const Json input = member(group, "input_activations"); const auto format = described_format(input)) {
      add(*format);
    } else if (!input.is_null()) {
      leave_out_inputs("input_activations", input);
    }
    if (const Json output = member(group, "output_activations"); !output.is_null()) {
      leave_out("the quantized outputs of products", "output_activations", output);
    }
  }

  void read_method(const Json& config) {
    const Json name = member(config, "quant_method");
    const std::string method = lower_text(name);
    if (method == "fp8" || (method.empty() && config.contains("weight_block_size"))) {
      read_fp8(config);
    } else if (method == "fbgemm_fp8") {
      ProductInput input = by_token(DType::fp8_e4m3);
      input.tensors.add(Role::amax_limit);  // "activation_scale_ub"
      add(input);
    } else if (method == "nvfp4") {
      add(nvfp4());
    } else if (method == "mxfp8" || method == "mxfp4") {
      // The method names only the weights' format, and products with mxfp4 weights take either MX format.
      add(mx(DType::fp8_e4m3));
      if (method == "mxfp4") add(mx(DType::fp4_e2m1));
    } else if (!is_weight_only(config)) {
      leave_out_inputs(name.is_null() ? "quantization_config" : "quant_method", name.is_null() ? config : name);
    }
  }

  // An input's groups are as long as the weights' blocks. Without the key, transformers assumes blocks, and servers
  // assume one scale for all the weights, so both get their format.
  void read_fp8(const Json& config) {
    const Json scheme = config.value("activation_scheme", Json("dynamic"));
    const Json block = config.value("weight_block_size", Json{kUsualGroup, kUsualGroup});
    if (lower_text(scheme) == "static") {
      add(by_tensor(DType::fp8_e4m3));
    } else if (lower_text(scheme) != "dynamic") {
      leave_out_inputs("activation_scheme", scheme);
    } else {
      if (block.is_array() && block.size() == 2 && is_group_size(block[1])) {
        add(by_group(DType::fp8_e4m3, block[1].get<int>()));
      } else if (!block.is_null()) {
        leave_out_inputs("weight_block_size", block);
      }
      if (member(config, "weight_block_size").is_null()) add(by_token(DType::fp8_e4m3));
    }
  }

  // An fp8 cache has one given scale for its keys, and one for its values.
  void read_cache(const Json& config) {
    for (const char* key : {"kv_cache_quant_algo", "kv_cache_scheme"}) {
      const Json scheme = member(config, key);
      const std::optional<ProductInput> format = described_format(scheme);
      const bool is_static = lower_text(scheme) == "static" && lower_text(member(config, "quant_method")) == "fp8";
      if (lower_text(scheme) == "fp8" || is_static || (format && format->name == by_tensor(DType::fp8_e4m3).name)) {
        found.has_fp8_cache = true;
      } else if (!scheme.is_null()) {
        leave_out("the write into a quantized cache", key, scheme);
      }
    }
  }
};

}  // namespace

Quantization read_quantization(const Json& config, std::span<const Target> targets) {
  if (config.empty()) return {};
  Quantization quantization = QuantizationReader(config).found;
  quantization.weights = read_weight_formats(config);
  const bool packs = !targets.empty() && std::ranges::min(targets).sm >= 100;
  for (ProductInput& input : quantization.inputs) {
    if (input.quant.mode != QuantMode::per_group || lower_text(member(config, "scale_fmt")) != "ue8m0") continue;
    input.quant.power_of_two = true;
    if (packs) input.quant.scale_layout = ScaleLayout::packed_ue8m0;
  }
  return quantization;
}

}  // namespace fusejit::tools
