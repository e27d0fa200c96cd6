// How init reads a file, and the ops that it writes between each family's products.
#include "tests/tools/init_checks.hpp"

namespace fusejit::tests::init {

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

TEST_CASE("init writes all that lies between a Llama layer's products") {
  check_entries(config_for(R"({"model_type": "llama", "hidden_size": 576, "intermediate_size": 1536,
                               "num_attention_heads": 9, "num_key_value_heads": 3})"),
                R"(
      {"name": "attn.qkv", "op": "qkv", "shape": [-1, 9, 64], "kv_heads": 3, "rope": {"style": "half"},
       "inputs": ["cos", "sin", "positions", "slots"], "outputs": ["k_cache", "v_cache"]},
      {"name": "mlp.glu", "op": "activation", "shape": [-1, 3072], "activation": "silu", "gated": true},
      {"name": "mlp.gate", "op": "activation", "shape": [-1, 1536], "activation": "silu", "inputs": ["gate"]})");
}

TEST_CASE("init counts heads as transformers does where a file is silent") {
  const auto heads = [](const std::string& type, const std::string& more = "") {
    const OpSpec qkv =
        op_in(config_for(R"({"hidden_size": 2048, "model_type": ")" + type + '"' + more + "}"), "attn.qkv");
    return Dims{qkv.shape[1], qkv.kv_heads, qkv.shape[2]};
  };
  CHECK(heads("llama", R"(, "num_attention_heads": 16)") == Dims{16, 16, 128});
  CHECK(heads("mistral") == Dims{32, 8, 64});
  CHECK(heads("mistral", R"(, "num_key_value_heads": null, "head_dim": 128)") == Dims{32, 32, 128});
  CHECK(heads("qwen3") == Dims{32, 32, 128});
  CHECK(heads("qwen3_moe") == Dims{32, 4, 64});
  CHECK(heads("gemma3_text") == Dims{8, 4, 256});
  CHECK(heads("gpt_oss") == Dims{64, 8, 64});
}

TEST_CASE("init gives Qwen3 and Gemma their further norms") {
  check_entries(config_for(R"({"model_type": "qwen3", "hidden_size": 1024, "num_attention_heads": 16,
                               "num_key_value_heads": 8, "rms_norm_eps": 1e-5})"),
                R"(
      {"name": "attn.qkv", "op": "qkv", "shape": [-1, 16, 128], "kv_heads": 8, "rope": {"style": "half"}, "eps": 1e-5,
       "round_before_weight": true, "inputs": ["weight", "k_weight", "cos", "sin", "positions", "slots"],
       "outputs": ["k_cache", "v_cache"]})");
  check_entries(config_for(R"({"model_type": "gemma2", "hidden_size": 2304})"), R"(
      {"name": "norm_add_norm", "op": "rms_norm", "shape": [-1, 2304], "eps": 1e-6, "weight_offset": 1,
       "inputs": ["weight", "input_norm_weight", "residual"], "outputs": ["residual_out"]})");
  CHECK_THROWS_AS(op_in(config_for(R"({"model_type": "gemma", "hidden_size": 2048})"), "norm_add_norm"), ConfigError);
}

TEST_CASE("init gives Qwen3-Next its gates") {
  const Config config = config_for(R"({"model_type": "qwen3_next", "hidden_size": 2048, "linear_key_head_dim": 64,
      "shared_expert_intermediate_size": 512, "quantization_config": {"weight_block_size": [128, 128]}})");
  check_entries(config, R"(
      {"name": "attn.qkv", "op": "qkv", "shape": [-1, 16, 256], "kv_heads": 2, "rope": {"style": "half", "dims": 64},
       "eps": 1e-6, "weight_offset": 1, "inputs": ["weight", "k_weight", "cos", "sin", "positions", "slots"],
       "outputs": ["k_cache", "v_cache"]},
      {"name": "attn.gate", "op": "activation", "shape": [-1, 16, 256], "activation": "sigmoid", "inputs": ["gate"]},
      {"name": "linear_attn.qk_norm", "op": "l2_norm", "shape": [-1, -1, 64], "eps": 1e-6},
      {"name": "linear_attn.gated_norm", "op": "rms_norm", "shape": [-1, -1, 128], "eps": 1e-6, "activation": "silu",
       "round_before_weight": true, "inputs": ["weight", "gate"]})");
  CHECK(op_in(config, "linear_attn.gated_norm.fp8").scales_each(kernels::ScaleSpan::group));
  CHECK(width_in(config, "moe.shared_glu") == 2 * 512);
}

TEST_CASE("init takes the sizes that a file leaves out from transformers' and diffusers' defaults") {
  const auto width = [](const std::string& keys, const char* name) {
    return width_in(config_for("{" + keys + "}"), name);
  };
  CHECK(width(R"("model_type": "llama")", "mlp.gate") == 11008);
  CHECK(width(R"("model_type": "qwen2_moe")", "moe.glu") == 2 * 1408);
  CHECK(width(R"("model_type": "qwen2_moe")", "moe.shared_glu") == 2 * 5632);
  CHECK(width(R"("model_type": "deepseek_v3")", "attn.q_norm") == 1536);
  CHECK(width(R"("model_type": "deepseek_v3")", "attn.kv_norm") == 512);
  CHECK(width(R"("model_type": "deepseek_v2")", "moe.shared_glu") == 2 * 2 * 1407);
  CHECK(width(R"("model_type": "gemma3", "text_config": {"hidden_size": 64})", "mlp.gate") == 9216);
  CHECK(width(R"("model_type": "gemma3")", "vision.norm") == 768);
  CHECK(width(R"("model_type": "gpt2", "hidden_size": 1536)", "attn.qkv") == 128);
  CHECK(width(R"("model_type": "t5", "hidden_size": 96)", "norm") == 96);
  CHECK(width(R"("_class_name": "UNet2DConditionModel")", "layer_norm.1280") == 1280);
  check_says(left_out_of(R"({"model_type": "llama", "per_layer_config": {"0": {"intermediate_size": 64}}})"),
             {"left out ", "per_layer_config"});
}

TEST_CASE("init gives the first Gemma the activation that transformers builds") {
  const auto activation = [](const std::string& keys) {
    return op_in(config_for(R"({"model_type": "gemma", )" + keys + "}"), "mlp.glu").activation;
  };
  CHECK(activation(R"("hidden_activation": "gelu")") == Activation::gelu_tanh);
  CHECK(activation(R"("hidden_act": "gelu", "hidden_activation": "gelu")") == Activation::gelu_tanh);
  CHECK(activation(R"("hidden_act": "silu", "hidden_activation": "gelu_pytorch_tanh")") == Activation::silu);
  CHECK(activation(R"("hidden_act": "gelu_python")") == Activation::gelu);
}

TEST_CASE("init gives a UNet's attention its own groups, and names the norms that it does not know") {
  const auto unet = [](const std::string& keys) { return R"({"_class_name": "UNet2DModel", )" + keys + "}"; };
  const std::string own_groups = unet(R"("block_out_channels": [32, 64], "attn_norm_num_groups": 8)");
  CHECK(op_in(config_for(own_groups), "attn.group_norm.64.nchw").groups == 8);
  CHECK(op_in(config_for(own_groups), "group_norm.64.nchw").groups == 32);
  CHECK(left_out_of(own_groups) == "");
  check_says(left_out_of(unet(R"("norm_num_groups": null, "down_block_types": ["SkipDownBlock2D", "DownBlock2D"],
                                 "resnet_time_scale_shift": "spatial", "addition_embed_type": "text")")),
             {"left out group_norm.*", "SkipDownBlock2D", "spatial", "addition_embed_type"});
}

TEST_CASE("init finds the share of a head that turns, in old files and new") {
  const auto dims = [](const std::string& keys) {
    const Config config =
        config_for(R"({"model_type": "phi3", "hidden_size": 3072, "num_attention_heads": 24, )" + keys + "}");
    return op_in(config, "attn.qkv").rope.value().dims.value();
  };
  CHECK(dims(R"("rope_scaling": null)") == 128);
  CHECK(dims(R"("partial_rotary_factor": 0.75, "rope_scaling": {"type": "longrope"})") == 96);
  CHECK(dims(R"("partial_rotary_factor": 0.75, "rope_parameters": {"partial_rotary_factor": 0.5})") == 64);
  CHECK(dims(R"("partial_rotary_factor": 0.4)") == 52);
}

TEST_CASE("init turns only the end of DeepSeek's heads") {
  const Config v3 = config_for(R"({"model_type": "deepseek_v3", "hidden_size": 7168, "moe_intermediate_size": 2048,
                                   "n_shared_experts": 2})");
  check_entries(v3, R"(
      {"name": "attn.q_rope", "op": "add", "shape": [-1, 128, 192], "inputs": ["cos", "sin", "positions"],
       "rope": {"style": "interleaved", "dims": 64, "offset": 128}},
      {"name": "attn.k_rope", "op": "add", "shape": [-1, 64], "inputs": ["cos", "sin", "positions"],
       "rope": {"style": "interleaved"}},
      {"name": "attn.latent_qkv", "op": "qkv", "shape": [-1, 128, 576], "kv_heads": 1, "outputs": ["k_cache"],
       "inputs": ["cos", "sin", "positions", "slots"], "rope": {"style": "interleaved", "dims": 64, "offset": 512}})");
  CHECK(width_in(v3, "moe.shared_glu") == 2 * 2 * 2048);
  const Config halves = config_for(R"({"model_type": "deepseek_v3", "hidden_size": 7168, "rope_interleave": false})");
  CHECK(op_in(halves, "attn.q_rope").rope.value().style == RopeStyle::half);
  const Config v2 = config_for(R"({"model_type": "deepseek_v2", "hidden_size": 2048, "dtype": "bfloat16"})");
  CHECK(dtype_of(op_in(v2, "attn.q_rope"), Role::cos) == DType::f32);
}

TEST_CASE("init knows gpt-oss's gate, and where OLMo 2 has its norms") {
  check_entries(config_for(R"({"model_type": "gpt_oss", "hidden_size": 2880, "intermediate_size": 1440,
                               "hidden_act": "silu", "swiglu_limit": 6})"),
                R"(
      {"name": "norm", "op": "rms_norm", "shape": [-1, 2880], "eps": 1e-5, "inputs": ["weight"]},
      {"name": "moe.glu", "op": "activation", "shape": [-1, 2880], "activation": "quick_gelu", "gated": true,
       "gate_layout": "interleaved", "gate_limit": 6, "up_offset": 1})");
  check_entries(config_for(R"({"model_type": "olmo2", "hidden_size": 4096, "num_key_value_heads": 8})"), R"(
      {"name": "norm_add", "op": "rms_norm", "shape": [-1, 4096], "eps": 1e-5, "inputs": ["weight", "mod_shift"]},
      {"name": "attn.q_norm", "op": "rms_norm", "shape": [-1, 4096], "eps": 1e-5, "inputs": ["weight"]},
      {"name": "attn.k_norm_rope", "op": "rms_norm", "shape": [-1, 1024], "eps": 1e-5,
       "inputs": ["weight", "cos", "sin", "positions"], "rope": {"style": "half", "head_dim": 128, "table_dtype": "f32"}},
      {"name": "attn.qkv", "op": "qkv", "shape": [-1, 32, 128], "kv_heads": 8, "inputs": ["slots"],
       "outputs": ["k_cache", "v_cache"]})");
}

TEST_CASE("init knows T5, RoBERTa and ViT, and the names of activations") {
  const auto t5 = [](const std::string& keys) {
    return config_for(R"({"model_type": "t5", "d_model": 512)" + keys + "}");
  };
  check_entries(t5(""), R"(
      {"name": "norm", "op": "rms_norm", "shape": [-1, 512], "eps": 1e-6, "round_before_weight": true, "inputs": ["weight"]},
      {"name": "attn.qkv", "op": "qkv", "shape": [-1, 8, 64], "kv_heads": 8, "inputs": ["slots"],
       "outputs": ["k_cache", "v_cache"]},
      {"name": "mlp.activation", "op": "activation", "shape": [-1, -1], "activation": "relu"})");
  CHECK(op_in(t5(R"(, "feed_forward_proj": "gated-gelu")"), "mlp.gate").activation == Activation::gelu_tanh);
  CHECK(op_in(t5(R"(, "feed_forward_proj": "gated-silu")"), "mlp.gate").activation == Activation::silu);
  CHECK(op_in(t5(R"(, "dense_act_fn": "gelu", "is_gated_act": true)"), "mlp.gate").activation == Activation::gelu);

  CHECK(op_in(config_for(R"({"model_type": "roberta", "hidden_size": 768, "layer_norm_eps": 1e-5})"), "add_norm").eps ==
        1e-5);
  for (const Activation activation : {Activation::sigmoid, Activation::relu2, Activation::quick_gelu}) {
    const Config vit = config_for(R"({"model_type": "vit", "hidden_size": 768, "hidden_act": ")" +
                                  std::string(name_of(activation)) + "\"}");
    CHECK(op_in(vit, "mlp.activation").activation == activation);
  }
}

TEST_CASE("init leaves out the rotation of heads that have no pairs") {
  const std::string model = R"({"model_type": "llama", "hidden_size": 96})";
  CHECK_THROWS_AS(op_in(config_for(model), "attn.qkv"), ConfigError);
  CHECK(left_out_of(model) == "left out attn.qkv: a head has 3 values, which are not pairs\n");
}

TEST_CASE("init names the key of an activation that is not built in") {
  const TempDir dir;
  for (const auto& [keys, key] : {
           std::pair{R"("model_type": "gpt_oss", "swiglu_alpha": 1)", "swiglu_alpha"},
           {R"("model_type": "llama", "hidden_act": "mish")", "hidden_act"},
           {R"("model_type": "gemma2", "hidden_activation": "mish")", "hidden_activation"},
           {R"("model_type": "t5", "d_model": 64, "feed_forward_proj": "gated-mish")", "feed_forward_proj"},
           {R"("_class_name": "AutoencoderKL", "block_out_channels": [32], "act_fn": "mish")", "act_fn"},
           {R"("model_type": "llama", "rms_norm_eps": NaN)", "rms_norm_eps"},
       }) {
    check_command({"init", dir.write("config.json", std::string(R"({"hidden_size": 64, )") + keys + "}")}, 2, {key});
  }
}

TEST_CASE("init reads a file as transformers and diffusers do") {
  const Config mixtral = config_for(R"({"model_type": "mixtral", "hidden_size": 64, "intermediate_size": 64,
      "hidden_act": "SILU", "note": "a \" NaN", "time_step_limit": [-Infinity, Infinity]})");
  CHECK(op_in(mixtral, "mlp.glu").activation == Activation::silu);
  CHECK(op_in(mixtral, "norm").eps == 1e-5);

  const Config deepseek = config_for(R"({"model_type": "deepseek_v3", "hidden_size": 64, "rms_norm_eps": 1e-5,
                                         "q_lora_rank": 32, "kv_lora_rank": 32})");
  CHECK(op_in(deepseek, "norm").eps == 1e-5);
  for (const char* name : {"attn.q_norm", "attn.kv_norm"}) CHECK(op_in(deepseek, name).eps == 1e-6);

  const Config text_only =
      config_for(R"({"model_type": "gemma3", "text_config": {"hidden_size": 64}, "vision_config": null})");
  CHECK(width_in(text_only, "norm") == 64);

  const Config unet =
      config_for(R"({"_class_name": "UNet2DConditionModel", "block_out_channels": [64], "act_fn": "relu",
                                     "cross_attention_dim": 8})");
  CHECK(op_in(unet, "group_norm.64.nchw.relu").activation == Activation::relu);
  CHECK(op_in(unet, "group_norm.64.nchw").eps == 1e-5);
  CHECK(op_in(unet, "transformer.group_norm.64.nchw").eps == 1e-6);
}

TEST_CASE("init finds every channel count of a UNet and a VAE") {
  const Config unet =
      config_for(R"({"_class_name": "UNet2DConditionModel", "block_out_channels": [320, 640, 1280, 1280],
                                     "cross_attention_dim": 768})");
  for (const int channels : {320, 640, 960, 1280, 1920, 2560}) {
    CHECK(width_in(unet, "group_norm." + std::to_string(channels) + ".nhwc.silu") == channels);
  }
  CHECK(unet.entries.size() == 6 * 4 + 3 * 3);
  CHECK(config_for(R"({"_class_name": "AutoencoderKL", "block_out_channels": [128, 256, 512, 512]})").entries.size() ==
        3 * 4);
}

TEST_CASE("init refuses what it does not know, and replaces no file") {
  const TempDir dir;
  check_command({"init", dir.write("a.json", R"({"model_type": "mamba"})")}, 2,
                {"a.json", "mamba", "llama", "AutoencoderKL"});
  check_command({"init", dir.write("b.json", R"({"hidden_size": 64})")}, 2, {"b.json", "model_type"});
  check_command({"init", dir.write("c.json", R"({"model_type": "llama", "hidden_size": -1})")}, 2,
                {"hidden_size", "-1"});
  check_command(
      {"init", dir.write("d.json", R"({"model_type": "phi3", "hidden_size": 64, "partial_rotary_factor": 2})")}, 2,
      {"partial_rotary_factor", "at most 1"});
  dir.write("config.json", R"({"model_type": "gpt2", "n_embd": 768})");
  check_command({"init", dir.path(), "--output", dir / "out.json"}, 0, {"wrote 10 ops"});
  check_command({"init", dir.path(), "--output", dir / "out.json"}, 2, {"exists already"});
}

TEST_SUITE_END();

}  // namespace fusejit::tests::init
