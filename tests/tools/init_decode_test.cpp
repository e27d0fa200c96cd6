// What init writes for a decode step.
#include "tests/tools/init_checks.hpp"

namespace fusejit::tests::init {

TEST_SUITE_BEGIN("tools");

// tests/python/package/test_init.py holds every family's sizes, biases and scales to transformers' modules.
TEST_CASE("init gives a decode step's products the norms and residuals of their layer") {
  const auto decoder = [](const std::string& type) {
    return config_for(R"({"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4, "head_dim": 16,
                          "num_key_value_heads": 2, "vocab_size": 99, "rms_norm_eps": 1e-5, "model_type": ")" +
                      type + "\"}");
  };
  check_entries(decoder("llama"), R"(
      {"name": "decode.qkv_proj", "op": "linear", "shape": [-1, 64], "out_features": 64, "out_features2": 32,
       "out_features3": 32, "norm_kind": "rms", "eps": 1e-5, "round_before_weight": true, "inputs": ["norm_weight"]},
      {"name": "decode.attention", "op": "attention", "shape": [-1, -1, 4, 16], "kv_heads": 2,
       "inputs": ["lengths", "block_table"]},
      {"name": "decode.down_proj", "op": "linear", "shape": [-1, 96], "out_features": 64, "inputs": ["y_residual"]})");
  check_entries(decoder("gemma2"), R"(
      {"name": "decode.o_proj", "op": "linear", "shape": [-1, 64], "out_features": 64},
      {"name": "decode.gate_up_proj", "op": "linear", "shape": [-1, 64], "out_features": 96, "out_features2": 96,
       "norm_kind": "rms", "eps": 1e-5, "weight_offset": 1, "activation": "gelu_tanh", "gated": true,
       "inputs": ["norm_weight", "input_norm_weight", "residual"], "outputs": ["residual_out"]},
      {"name": "decode.lm_head", "op": "linear", "shape": [-1, 64], "out_features": 99, "norm_kind": "rms", "eps": 1e-5,
       "weight_offset": 1, "y_dtype": "f32", "inputs": ["norm_weight", "input_norm_weight", "residual"]})");
  CHECK_FALSE(op_in(decoder("gemma2"), "decode.qkv_proj.first").has(Role::residual));
  check_entries(decoder("olmo2"), R"(
      {"name": "decode.qkv_proj", "op": "linear", "shape": [-1, 64], "out_features": 64, "out_features2": 32,
       "out_features3": 32},
      {"name": "decode.down_proj", "op": "linear", "shape": [-1, 96], "out_features": 64})");
  check_entries(decoder("gpt2"), R"(
      {"name": "decode.up_proj", "op": "linear", "shape": [-1, 64], "out_features": 256, "transposed": true,
       "norm_kind": "layer", "eps": 1e-5, "activation": "gelu_tanh", "inputs": ["norm_weight", "norm_bias", "bias"]})");
}

TEST_CASE("init writes a mixture's choice, its products and its combining") {
  const auto mixture = [](const std::string& type) {
    return config_for(R"({"hidden_size": 64, "intermediate_size": 96, "moe_intermediate_size": 24, "rms_norm_eps": 1e-5,
                          "num_local_experts": 16, "num_experts_per_tok": 3, "model_type": ")" +
                      type + "\"}");
  };
  check_entries(mixture("gpt_oss"), R"(
      {"name": "moe.route", "op": "route", "shape": [-1, 16], "experts_per_token": 3, "renormalize": true},
      {"name": "moe.combine_add_norm", "op": "rms_norm", "shape": [-1, 3, 64], "num_experts": 16, "eps": 1e-5,
       "inputs": ["weight", "residual", "expert_weights", "sources"], "outputs": ["residual_out"]},
      {"name": "decode.router", "op": "linear", "shape": [-1, 64], "out_features": 16, "norm_kind": "rms", "eps": 1e-5,
       "inputs": ["norm_weight", "bias"]},
      {"name": "decode.experts_gate_up_proj", "op": "linear", "shape": [-1, 64], "num_experts": 16,
       "experts_per_token": 3, "out_features": 192, "transposed": true, "norm_kind": "rms", "eps": 1e-5,
       "inputs": ["norm_weight", "bias"], "activation": "quick_gelu", "gated": true, "gate_layout": "interleaved",
       "gate_limit": 7, "up_offset": 1},
      {"name": "decode.experts_down_proj", "op": "linear", "shape": [-1, 3, 96], "num_experts": 16, "out_features": 64,
       "transposed": true, "inputs": ["bias", "expert_weights", "y_residual"]})");
  const detail::OpSpec route = op_in(mixture("deepseek_v3"), "moe.route");
  CHECK(to_entry(route) == to_entry(detail::parse_op(R"(
      {"name": "moe.route", "op": "route", "dtype": "f32", "shape": [-1, 16], "experts_per_token": 3, "factor": 2.5,
       "scoring": "sigmoid", "inputs": ["choice_bias"], "groups": 8, "top_groups": 4, "scores_per_group": 2,
       "renormalize": true})")));
  CHECK(op_in(mixture("mixtral"), "decode.experts_down_proj").expert_weights_dtype == DType::f32);
  CHECK_FALSE(op_in(mixture("qwen3_moe"), "moe.route").renormalize);
  check_says(left_out_of(R"({"model_type": "deepseek_v2"})"), {"num_experts_per_tok"});
}

TEST_CASE("init names what it cannot write of a decode step") {
  for (const auto& [keys, words] : std::vector<std::pair<std::string, std::string>>{
           {R"("qwen3_moe", "num_experts_per_tok": 40)", "from 1 to 32"},
           {R"("deepseek_v3")", "decode.attention: the model's keys are wider"},
           {R"("qwen3_next")", "recurrence"},
           {R"("llama", "quantization_config": {"quant_method": "gptq"})", "quantized weights"},
           {R"("llama", "head_dim": 512)", "from 2 to 256"},
           {R"("llama", "num_key_value_heads": 5)", "should divide"},
           {R"("llama", "hidden_size": 16)", "no values"},
           {R"("llama", "dtype": "float64")", "f64"},
           {R"("gemma3_text", "use_bidirectional_attention": true)", "not causal"},
           {R"("gpt2", "scale_attn_by_inverse_layer_idx": true)", "softmax_scale"},
       }) {
    check_says(left_out_of(R"({"model_type": )" + keys + "}", true), {words});
  }
  CHECK(left_out_of(R"({"model_type": "llama"})", true) == "");
}

TEST_SUITE_END();

}  // namespace fusejit::tests::init
