#include "tools/models/weight_formats.hpp"

#include "tools/models/loose_json.hpp"
#include "tools/models/product_settings.hpp"

namespace fusejit::tools {
namespace {

using namespace detail;

constexpr int kBlock = 128;

// By the names of fusejit.torch.narrow(). A scale for the whole tensor needs no other op than one for each output.
const std::map<std::string, WeightFormat, std::less<>>& known_formats() {
  static const auto formats = [] {
    std::map<std::string, WeightFormat, std::less<>> all{
        {"mxfp8", {DType::fp8_e4m3, DType::fp8_e8m0, 32}},
        {"mxfp8_e5m2", {DType::fp8_e5m2, DType::fp8_e8m0, 32}},
        {"mxfp4", {DType::fp4_e2m1, DType::fp8_e8m0, 32}},
        {"nvfp4", {DType::fp4_e2m1, DType::fp8_e4m3, 16, 0, /*has_static_scale=*/true}},
        {"fp8_block_e8m0", {DType::fp8_e4m3, DType::fp8_e8m0, kBlock, kBlock}}};
    for (const auto& [name, codes] :
         {std::pair{"int8", DType::int8}, {"fp8", DType::fp8_e4m3}, {"fp8_e5m2", DType::fp8_e5m2}}) {
      all[name] = {codes};
      all[fmt::format("{}_block", name)] = {codes, DType::f32, kBlock, kBlock};
      for (const int size : {32, 64, kBlock}) all[fmt::format("{}_group{}", name, size)] = {codes, DType::f32, size};
    }
    return all;
  }();
  return formats;
}

// Each of the next functions gives a format's name, which need not be a known one.

std::string in_blocks(const std::string& codes, const Json& block) {
  return block == Json{kBlock, kBlock} ? codes + "_block" : "";
}

std::string in_groups(const std::string& codes, const Json& size) {
  return size.is_number_integer() ? fmt::format("{}_group{}", codes, size.get<std::int64_t>()) : "";
}

// compressed-tensors' description of a weight.
std::string described(const Json& weights) {
  const Json bits = weights.value("num_bits", Json(8));
  const Json group = member(weights, "group_size");
  const std::string type = lower_text(weights.value("type", Json("int")));
  const std::string strategy = lower_text(member(weights, "strategy"));
  const bool is_in_order = member(weights, "actorder") != "group" && member(weights, "actorder") != true;
  if (member(weights, "symmetric") == false || !is_in_order) return "";
  if (type == "float" && bits == 4) return group == 16 ? "nvfp4" : (group == 32 ? "mxfp4" : "");
  if (bits != 8 || (type != "float" && type != "int")) return "";
  if (type == "float" && group == 32) return "mxfp8";
  std::string codes = type == "int" ? "int8" : "fp8";
  if (strategy == "block") return in_blocks(codes, member(weights, "block_structure"));
  const bool has_one_group = strategy == "tensor" || strategy == "channel" || group.is_null() || group == -1;
  return has_one_group ? codes : in_groups(codes, group);
}

// One of ModelOpt's algorithms, in which W4A8_MXFP4_FP8 has the weights' format and then the input's.
std::string of_algorithm(std::string_view algorithm) {
  if (algorithm.starts_with("fp8_pb_") || algorithm == "fp8_block_scales") return "fp8_block";
  if (algorithm == "fp8" || algorithm.starts_with("fp8_p")) return "fp8";
  if (algorithm == "w8a16" || algorithm == "w8a8_sq_per_channel") return "int8";
  if (algorithm.ends_with("_svd")) return "";  // which adds a product of low rank
  if (algorithm.starts_with("w4a")) algorithm.remove_prefix(algorithm.find('_') + 1);
  return std::string(algorithm.substr(0, algorithm.find('_')));
}

// One of torchao's configs. Its int8 groups have a zero point.
std::string of_torchao(const Json& config) {
  const Json data = member(config, "_data");
  const Json granularity = member(data, "granularity");
  const bool has_groups = member(granularity, "_type") == "PerGroup";
  if (member(config, "_type") == "Int8WeightOnlyConfig") return has_groups ? "" : "int8";
  if (member(config, "_type") != "Float8WeightOnlyConfig") return "";
  std::string codes = member(member(data, "weight_dtype"), "_data") == "float8_e5m2" ? "fp8_e5m2" : "fp8";
  return has_groups ? in_groups(codes, member(member(granularity, "_data"), "group_size")) : codes;
}

class FormatReader {
 public:
  explicit FormatReader(const Json& config) {
    const ProductSettings products = product_settings_of(config);
    for (const Json& layer : products.algorithms) read_algorithm(layer);
    for (const Json& group : products.groups) read_group(group, config);
    if (products.by_method) read_method(config);
  }

  WeightFormats found;

 private:
  // `key` and `value` are what the name comes from.
  void add(const std::string& name, std::string_view key, const Json& value, bool scales_are_the_models = false) {
    const auto known = known_formats().find(name);
    if (known == known_formats().end()) {
      found.unread.insert(no_op_for(key, value));
      return;
    }
    WeightFormat& format = found.by_name[name] = known->second;
    if (scales_are_the_models && format.scales == DType::f32) format.scales.reset();
  }

  void read_algorithm(const Json& layer) {
    const Json name = member(layer, "quant_algo");
    add(of_algorithm(lower_text(name)), "quant_algo", name);
  }

  // pack-quantized has its integers in int32, with an offset.
  void read_group(const Json& group, const Json& config) {
    const Json weights = member(group, "weights");
    const Json format = member(group, "format").is_null() ? member(config, "format") : member(group, "format");
    if (group.contains("quant_algo")) {
      read_algorithm(group);
    } else if (format == "pack-quantized") {
      add("", "format", format);
    } else if (!weights.is_null() && format != "dense") {
      add(weights.is_object() ? described(weights) : "", "weights", weights, /*scales_are_the_models=*/true);
    }
  }

  void read_method(const Json& config) {
    const Json name = member(config, "quant_method");
    const std::string method = lower_text(name);
    if (method == "fp8" || (method.empty() && config.contains("weight_block_size"))) {
      read_fp8(config);
    } else if (const Json layers = member(config, "layers"); method == "fusejit" && layers.is_object()) {
      for (const auto& item : layers.items()) {
        add(item.key().substr(0, item.key().find("_tensor")), "layers", item.key());
      }
    } else if (const Json type = member(config, "quant_type"); method == "torchao") {
      add(of_torchao(member(type, "default")), "quant_type", type);
    } else {
      const bool is_format = method == "mxfp8" || method == "mxfp4" || method == "nvfp4";
      add(method == "fbgemm_fp8" ? "fp8" : (is_format ? method : ""), "quant_method", name);
    }
  }

  // Without the key, transformers assumes blocks, and servers one scale. With ue8m0, transformers holds the exponents
  // alone, while a file may still have them in f32.
  void read_fp8(const Json& config) {
    const Json block = config.value("weight_block_size", Json{kBlock, kBlock});
    if (member(config, "weight_block_size").is_null()) add("fp8", "weight_block_size", block);
    if (block.is_null()) return;
    const std::string name = in_blocks("fp8", block);
    add(name, "weight_block_size", block);
    if (lower_text(member(config, "scale_fmt")) == "ue8m0") add(name + "_e8m0", "weight_block_size", block);
  }
};

}  // namespace

WeightFormats read_weight_formats(const Json& config) { return FormatReader(config).found; }

OpSpec with_weights(OpSpec product, const WeightFormat& format, DType model_dtype) {
  product.transposed = false;
  product.weight_dtype = format.codes;
  if (format.scales != DType::f32) product.weight_scale_dtype = format.scales.value_or(model_dtype);
  product.weight_group_size = format.group_size;
  product.weight_group_outputs = format.group_outputs;
  const auto add_scales = [&](Role scale, Role static_scale) {
    product.tensors.add(scale);
    product.tensors.add(static_scale, format.has_static_scale);
  };
  add_scales(Role::weight_scale, Role::weight_static_scale);
  if (product.out_features2 != 0) add_scales(Role::weight2_scale, Role::weight2_static_scale);
  if (product.out_features3 != 0) add_scales(Role::weight3_scale, Role::weight3_static_scale);
  return product;
}

}  // namespace fusejit::tools
