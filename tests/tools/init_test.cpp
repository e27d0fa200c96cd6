#include "runtime/spec/config.hpp"
#include "runtime/spec/shapes.hpp"
#include "tests/support/messages.hpp"

namespace fusejit::tests {
namespace {

using namespace detail;

Config config_for(const std::string& model, std::vector<std::string> flags = {}) {
  const TempDir dir;
  flags.insert(flags.begin(), {"init", dir.write("config.json", model)});
  const Outcome outcome = command(flags);
  REQUIRE_MESSAGE(outcome.status == 0, outcome.err);
  return parse_config(outcome.out, "init.json");
}

OpSpec op_in(const Config& config, std::string_view name) { return std::get<OpSpec>(config.entry(name)); }
std::int64_t width_in(const Config& config, std::string_view name) {
  const OpSpec spec = op_in(config, name);
  return sizes_of(spec, spec.shape).channels;
}

}  // namespace

TEST_SUITE_BEGIN("tools");

TEST_CASE("init gives a Llama its norms and its gated activation") {
  const std::string llama = R"({"model_type": "llama", "hidden_size": 4096, "intermediate_size": 14336,
                                "rms_norm_eps": 1e-5, "torch_dtype": "bfloat16", "rope_scaling": null})";
  const Config config = config_for("\xEF\xBB\xBF" + llama, {"--target", "sm_90"});
  const OpSpec norm = op_in(config, "norm");
  CHECK((norm.dtype == DType::bf16 && norm.shape == Dims{-1, 4096} && norm.eps == 1e-5 && norm.round_before_weight));
  CHECK(op_in(config, "add_norm").has(Role::residual_out));
  CHECK(width_in(config, "mlp.glu") == 2 * 14336);
  CHECK(config.targets == std::vector{Target{90}});
  CHECK(op_in(config_for(llama, {"--dtype", "half"}), "norm").dtype == DType::f16);
}

TEST_CASE("init knows what sets each family apart") {
  CHECK(width_in(config_for(R"({"model_type": "qwen3", "hidden_size": 1024, "head_dim": 64})"), "attn.qk_norm") == 64);

  const Config gemma =
      config_for(R"({"model_type": "gemma3", "dtype": "bfloat16", "vision_config": {"hidden_size": 1152},
                                      "text_config": {"hidden_size": 2560, "intermediate_size": 10240}})");
  CHECK((op_in(gemma, "norm").weight_offset == 1 && !op_in(gemma, "norm").round_before_weight));
  CHECK(op_in(gemma, "mlp.glu").activation == Activation::gelu_tanh);
  CHECK((width_in(gemma, "vision.norm") == 1152 && op_in(gemma, "vision.norm").dtype == DType::bf16));

  const Config deepseek = config_for(R"({"model_type": "deepseek_v3", "hidden_size": 7168, "q_lora_rank": null,
      "kv_lora_rank": 512, "moe_intermediate_size": 2048, "quantization_config": {"weight_block_size": [128, 128]}})");
  CHECK(width_in(deepseek, "attn.kv_norm") == 512);
  CHECK(op_in(deepseek, "moe.glu.fp8").scales_each(kernels::ScaleSpan::group));
  CHECK_THROWS_AS(op_in(deepseek, "attn.q_norm"), ConfigError);

  CHECK(op_in(config_for(R"({"model_type": "gpt2", "n_embd": 768})"), "mlp.activation").activation ==
        Activation::gelu_tanh);
  CHECK(op_in(config_for(R"({"model_type": "BERT", "hidden_size": 384})"), "norm").eps == 1e-12);
}

TEST_CASE("init finds every channel count of a UNet and a VAE") {
  const Config unet =
      config_for(R"({"_class_name": "UNet2DConditionModel", "block_out_channels": [320, 640, 1280, 1280],
                                     "cross_attention_dim": 768})");
  for (const int channels : {320, 640, 960, 1280, 1920, 2560}) {
    CHECK(width_in(unet, "group_norm." + std::to_string(channels) + ".nhwc.silu") == channels);
  }
  CHECK(unet.entries.size() == 6 * 4 + 3);
  CHECK(config_for(R"({"_class_name": "AutoencoderKL", "block_out_channels": [128, 256, 512, 512]})").entries.size() ==
        3 * 4);
}

TEST_CASE("init refuses what it does not know, and replaces no file") {
  const TempDir dir;
  check_command({"init", dir.write("a.json", R"({"model_type": "mamba"})")}, 2,
                {"a.json", "mamba", "llama", "AutoencoderKL"});
  check_command({"init", dir.write("b.json", R"({"model_type": "llama"})")}, 2, {"b.json", "hidden_size", "required"});
  check_command({"init", dir.write("c.json", R"({"model_type": "llama", "hidden_size": -1})")}, 2,
                {"hidden_size", "-1"});
  dir.write("config.json", R"({"model_type": "gpt2", "n_embd": 768})");
  check_command({"init", dir.path(), "--output", dir / "out.json"}, 0, {"wrote 3 ops"});
  check_command({"init", dir.path(), "--output", dir / "out.json"}, 2, {"exists already"});
}

TEST_SUITE_END();

}  // namespace fusejit::tests
