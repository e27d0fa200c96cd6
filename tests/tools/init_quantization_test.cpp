// What init writes for a quantized checkpoint.
#include "tests/tools/init_checks.hpp"

namespace fusejit::tests::init {
namespace {

// What follows `name` in the names of its other forms, such as ".fp8.nvfp4".
std::string forms_of(const Config& config, const std::string& name) {
  std::string found;
  for (const auto& entry : config.entries) {
    const std::string& other = std::get<OpSpec>(entry).name;
    if (other.starts_with(name + '.')) found += other.substr(name.size());
  }
  return found;
}

std::string quantized(const std::string& type, const std::string& quantization) {
  return R"({"model_type": ")" + type + R"(", "quantization_config": )" + quantization + "}";
}

std::string layers_take(const std::string& input) {
  return R"({"quant_method": "compressed-tensors", "config_groups": {"group_0": {"input_activations": )" + input +
         "}}}";
}

}  // namespace

TEST_SUITE_BEGIN("tools");

TEST_CASE("init gives an fp8 checkpoint the scales that its products take") {
  const auto model = [](const std::string& more) {
    return R"({"model_type": "qwen3_next", "hidden_size": 2048, "moe_intermediate_size": 512,
               "quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128])" +
           more + "}}";
  };
  const auto layout = [](const Config& config, const char* name) { return op_in(config, name).scale_layout(); };
  const Config plain = config_for(model(""), {"--target", "sm_100"});
  CHECK(layout(plain, "add_norm.fp8") == ScaleLayout::column_major);
  CHECK(layout(plain, "moe.batched_glu.fp8") == ScaleLayout::column_major_batched);
  CHECK(op_in(plain, "moe.batched_glu.fp8").has(Role::row_counts));
  CHECK(layout(plain, "attn.gate.fp8") == ScaleLayout::row_major);

  const std::string exponents = model(R"(, "scale_fmt": "ue8m0")");
  CHECK(layout(config_for(exponents, {"--target", "sm_100"}), "moe.batched_glu.fp8") == ScaleLayout::packed_ue8m0);
  const Config mixed = config_for(exponents, {"--target", "sm_100", "--target", "sm_90"});
  CHECK(layout(mixed, "norm.fp8") == ScaleLayout::column_major);
  CHECK(op_in(mixed, "norm.fp8").quant.value().power_of_two);
}

TEST_CASE("init writes the formats of each quantization config that it knows, and has nothing to say") {
  for (const auto& known : std::vector<std::pair<std::string, std::string>>{
           {R"({"quant_method": "modelopt", "quant_algo": "NVFP4"})", ".nvfp4"},
           {R"({"quant_algo": "W4A8_MXFP4_MXFP8"})", ".mxfp8"},
           {R"({"quant_algo": "W4A8_NVFP4_FP8"})", ".fp8_static"},
           {R"({"producer": {}, "quantization": {"quant_algo": "FP8"}})", ".fp8_static"},
           {R"({"quant_algo": "fp8_pb_wo"})", ".fp8"},
           {R"({"quant_algo": "FP8_PER_CHANNEL_PER_TOKEN",
                "config_groups": {"0": {"input_activations": {"type": "float", "dynamic": false}}}})",
            ".fp8_token"},
           {R"({"quant_algo": "MIXED_PRECISION", "quantized_layers": {"a": {"quant_algo": "FP8"},
                "b": {"quant_algo": "NVFP4", "group_size": 16}, "c": {"quant_algo": "FP8"},
                "d": {"quant_algo": "W4A16_AWQ"}}})",
            ".fp8_static.nvfp4"},
           {R"({"quant_algo": "MIXED_PRECISION", "config_groups": {"0": {"quant_algo": "FP8_PB_WO"}}})", ".fp8"},
           {R"({"quant_method": "mxfp4"})", ".mxfp8.mxfp4"},
           {R"({"quant_method": "mxfp8", "weight_block_size": [1, 32]})", ".mxfp8"},
           {R"({"quant_method": "fbgemm_fp8"})", ".fp8_token"},
           {R"({"quant_method": "fp8"})", ".fp8.fp8_token"},
           {R"({"quant_method": "fp8", "weight_block_size": null})", ".fp8_token"},
           {R"({"quant_method": "fp8", "weight_block_size": [128, 64]})", ".fp8_group64"},
           {R"({"quant_method": "fp8", "activation_scheme": "static"})", ".fp8_static"},
           {layers_take(R"({"type": "float", "num_bits": 4, "group_size": 16})"), ".nvfp4"},
           {layers_take(R"({"type": "float", "num_bits": 8, "group_size": 32})"), ".mxfp8"},
           {layers_take(R"({"type": "float", "num_bits": 8, "strategy": "group", "group_size": 128})"), ".fp8"},
           {layers_take(R"({"type": "float", "num_bits": 8, "strategy": "token", "dynamic": true})"), ".fp8_token"},
           {layers_take(R"({"type": "int", "num_bits": 8, "strategy": "token", "dynamic": true})"), ".int8_token"},
           {layers_take(R"({"type": "int", "num_bits": 8, "strategy": "tensor", "dynamic": false})"), ".int8_static"},
           {layers_take("null"), ""},
           {R"({"quant_algo": "W4A16_NVFP4"})", ""},
           {R"({"quant_method": "gptq", "bits": 4})", ""},
           {R"({"quant_method": "bitsandbytes", "load_in_4bit": true})", ""},
           {"null", ""},
       }) {
    CAPTURE(known.first);
    const std::string inside =
        R"({"model_type": "gemma3", "text_config": {"quantization_config": )" + known.first + "}}";
    for (const std::string& model : {quantized("llama", known.first), inside}) {
      CHECK(forms_of(config_for(model), "norm") == known.second);
      CHECK(left_out_of(model) == "");
    }
  }
}

TEST_CASE("init names each part of a quantization config that gets no op") {
  for (const auto& [quantization, words] : std::vector<std::pair<std::string, std::string>>{
           {R"({"quant_method": "quark"})", R"("quant_method": "quark")"},
           {R"({"quant_method": "bitsandbytes", "load_in_8bit": true})", "bitsandbytes"},
           {R"({"quant_method": "fp8", "weight_block_size": [48, 48]})", "[48,48]"},
           {R"({"quant_method": "fp8", "activation_scheme": "tensor"})", "activation_scheme"},
           {R"({"quant_algo": "FP6"})", "FP6"},
           {R"({"quant_algo": "NVFP4", "group_size": 32})", R"("group_size": 32)"},
           {R"({"quant_algo": "NVFP4_AWQ"})", "pre_quant_scale"},
           {R"({"quant_algo": "MIXED_PRECISION"})", "MIXED_PRECISION"},
           {R"({"quant_algo": "MIXED_PRECISION", "quantized_layers": {"a": {"quant_algo": "FP6"}}})", "FP6"},
           {R"({"quant_algo": "FP8", "kv_cache_quant_algo": "NVFP4"})", "kv_cache_quant_algo"},
           {R"({"config_groups": {}, "kv_cache_scheme": {"type": "float", "strategy": "attn_head"}})", "attn_head"},
           {R"({"config_groups": {}, "transform_config": {"config_groups": {}}})", "transform_config"},
           {R"({"config_groups": {"0": {"output_activations": {}}}})", "output_activations"},
           {R"({"config_groups": 3})", "config_groups"},
           {layers_take(R"({"type": "int", "strategy": "token", "symmetric": false})"), "symmetric"},
           {layers_take(R"({"type": "float", "strategy": "tensor", "dynamic": true})"), "dynamic"},
           {layers_take(R"({"type": "int", "num_bits": 4, "strategy": "token"})"), "num_bits"},
           {R"({"quant_method": "modelopt"})", "modelopt"},
           {R"({"quant_method": "torchao", "quant_algo": null})", "torchao"},
           {R"({"bits": 4})", "bits"},
           {R"("fp8")", "quantization_config"},
       }) {
    const std::string lines = left_out_of(quantized("llama", quantization));
    check_says(lines, {"left out ", words});
    CHECK_MESSAGE(std::ranges::count(lines, '\n') == 1, lines);
  }
}

TEST_CASE("init gives each quantizer the tensors that it needs") {
  check_entries(config_for(quantized("llama", R"({"quant_algo": "FP8"})")), R"(
      {"name": "mlp.glu.fp8_static", "op": "activation", "shape": [-1, 22016], "activation": "silu", "gated": true,
       "inputs": ["static_scale"], "quant": {"dtype": "fp8_e4m3", "mode": "static"}})");
  check_entries(config_for(quantized("bert", R"({"quant_method": "fbgemm_fp8"})")), R"(
      {"name": "norm.fp8_token", "op": "layer_norm", "shape": [-1, 768], "eps": 1e-12, "outputs": ["y_unquantized"],
       "inputs": ["weight", "bias", "amax_limit"], "quant": {"dtype": "fp8_e4m3", "mode": "per_token"}},
      {"name": "mlp.activation.fp8_token", "op": "activation", "shape": [-1, 3072], "activation": "gelu",
       "inputs": ["amax_limit"], "quant": {"dtype": "fp8_e4m3", "mode": "per_token"}})");
}

TEST_CASE("every family gets its quantizers, or a line for each that it does not") {
  const std::string tokens = layers_take(R"({"type": "int", "strategy": "token"})");
  for (const std::string type : {"llama", "gemma2", "deepseek_v3", "gpt_oss", "olmo2", "gpt2", "t5", "bert", "vit"}) {
    CHECK_MESSAGE(
        forms_of(config_for(quantized(type, tokens)), type == "olmo2" ? "norm_add" : "add_norm") == ".int8_token",
        type);
  }
  check_says(left_out_of(quantized("qwen3_next", tokens)),
             {"left out attn.gate.int8_token: ", "left out linear_attn.gated_norm.int8_token: "});
  check_says(left_out_of(quantized("gpt_oss", R"({"quant_algo": "FP8_PB_WO"})")),
             {"left out norm.fp8: groups of 128 do not divide its rows of 2880", "left out moe.batched_glu.fp8"});
  check_says(left_out_of(R"({"_class_name": "UNet2DModel", "quantization_config": {"quant_algo": "FP8"}})"),
             {"left out *.fp8_static"});
}

TEST_CASE("init writes into an fp8 cache where the checkpoint has one") {
  for (const std::string cache : {R"({"quant_algo": null, "kv_cache_quant_algo": "FP8"})",
                                  R"({"quant_method": "fp8", "kv_cache_scheme": "static"})",
                                  R"({"config_groups": null, "kv_cache_scheme": {"type": "float", "num_bits": 8,
                                      "strategy": "tensor", "dynamic": false, "symmetric": true}})"}) {
    check_entries(config_for(quantized("mistral", cache)), R"(
        {"name": "attn.qkv.fp8_cache", "op": "qkv", "shape": [-1, 32, 128], "kv_heads": 8, "rope": {"style": "half"},
         "inputs": ["cos", "sin", "positions", "slots", "k_scale", "v_scale"], "outputs": ["k_cache", "v_cache"],
         "cache_dtype": "fp8_e4m3"})");
    CHECK(left_out_of(quantized("mistral", cache)) == "");
    CHECK(op_in(config_for(quantized("mistral", cache)), "decode.sliding_attention.fp8_cache").has(Role::v_scale));
    for (const std::string type : {"qwen3", "olmo2", "gpt2", "t5", "deepseek_v3"}) {
      const std::string name = type == "deepseek_v3" ? "attn.latent_qkv" : "attn.qkv";
      CHECK_MESSAGE(forms_of(config_for(quantized(type, cache)), name) == ".fp8_cache", type);
    }
  }
}

TEST_CASE("init reads ModelOpt's file beside the config") {
  const TempDir dir;
  const std::string model = dir.write("config.json", R"({"model_type": "llama", "hidden_size": 64})");
  const std::string beside = dir.write("hf_quant_config.json", R"({"quantization": {"quant_algo": "NVFP4"}})");
  check_entries(parse_config(command({"init", model}).out, "init.json"), R"(
      {"name": "norm.nvfp4", "op": "rms_norm", "shape": [-1, 64], "eps": 1e-6, "round_before_weight": true,
       "inputs": ["weight", "static_scale"], "quant": {"dtype": "fp4_e2m1", "mode": "nvfp4", "scale_layout": "swizzled"}})");
  dir.write("config.json", quantized("llama", R"({"quant_algo": "MIXED_PRECISION"})"));
  dir.write("hf_quant_config.json", R"({"quantization": {"quantized_layers": {"a": {"quant_algo": "MXFP8"}}}})");
  CHECK(forms_of(parse_config(command({"init", model}).out, "init.json"), "norm") == ".mxfp8");
  std::filesystem::resize_file(beside, 20);
  check_command({"init", model}, 2, {"hf_quant_config.json", "line 1"});
}

TEST_CASE("init writes a decode step's products for the checkpoint's weights") {
  const auto model = [](const std::string& type, const std::string& quantization) {
    return R"({"dtype": "bfloat16", )" + quantized(type, quantization).substr(1);
  };
  const auto weights = [](const std::string& keys, const std::string& format = "float-quantized") {
    return R"({"quant_method": "compressed-tensors", "format": ")" + format +
           R"(", "config_groups": {"a": {"weights": {)" + keys + "}}}}";
  };
  for (
      const auto& [quantization, forms] : std::vector<std::pair<std::string, std::string>>{
          {R"({"quant_method": "fp8", "weight_block_size": [128, 128]})", ".fp8_block"},
          {R"({"quant_method": "fp8", "weight_block_size": [128, 128], "scale_fmt": "ue8m0"})",
           ".fp8_block.fp8_block_e8m0"},
          {R"({"quant_method": "fp8"})", ".fp8.fp8_block"},
          {R"({"quant_method": "fp8", "quant_algo": null})", ".fp8.fp8_block"},
          {R"({"quant_method": "fp8", "config_groups": {}})", ".fp8.fp8_block"},
          {R"({"quant_method": "fbgemm_fp8"})", ".fp8"},
          {R"({"quant_method": "fusejit", "layers": {"int8_tensor": [], "nvfp4": []}})", ".int8.nvfp4"},
          {R"({"quant_method": "torchao", "quant_type": {"default": {"_type": "Int8WeightOnlyConfig"}}})", ".int8"},
          {R"({"quant_algo": "W4A16_NVFP4"})", ".nvfp4"},
          {R"({"quant_algo": "W4A8_MXFP4_FP8"})", ".mxfp4"},
          {R"({"quant_algo": "MIXED_PRECISION", "quantized_layers": {"a": {"quant_algo": "FP8_PB_WO"}, "b": "W8A16"}})",
           ".fp8_block.int8"},
          {R"({"quant_algo": null, "kv_cache_quant_algo": "FP8"})", ""},
          {weights(R"("type": "float", "strategy": "channel")"), ".fp8"},
          {weights(R"("strategy": "group", "group_size": 64)", "int-quantized"), ".int8_group64"},
          {weights(R"("type": "float", "num_bits": 4, "group_size": 16)"), ".nvfp4"},
      }) {
    CHECK(forms_of(config_for(model("llama", quantization)), "decode.o_proj") == forms);
    CHECK(left_out_of(model("llama", quantization), true) == "");
  }
  for (const std::string& quantization :
       {std::string(R"({"quant_algo": "W4A16_AWQ"})"), weights(R"("symmetric": false)"), weights("", "pack-quantized"),
        weights(R"("strategy": "block", "block_structure": [1, 7])"), weights(R"("num_bits": 4)")}) {
    CHECK(forms_of(config_for(model("llama", quantization)), "decode.o_proj") == "");
    check_says(left_out_of(model("llama", quantization), true), {"quantized weights", "no op for"});
  }

  const OpSpec qkv = op_in(config_for(model("llama", weights(R"("type": "float")"))), "decode.qkv_proj.fp8");
  CHECK((qkv.weight_scale_dtype == DType::bf16 && qkv.has(Role::weight3_scale) && !qkv.has(Role::weight_static_scale)));
  const Config mixture = config_for(model("gpt_oss", R"({"quant_method": "mxfp4"})"));
  const OpSpec down = op_in(mixture, "decode.experts_down_proj.mxfp4");
  CHECK((down.weight_dtype == DType::fp4_e2m1 && down.weight_group_size == 32 && !down.transposed));
}

TEST_SUITE_END();

}  // namespace fusejit::tests::init
