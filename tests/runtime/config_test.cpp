#include "runtime/spec/config.hpp"

#include "runtime/spec/entry_json.hpp"
#include "tests/kernels/cases.hpp"
#include "tests/support/messages.hpp"

namespace fusejit::tests {
namespace {

using namespace detail;

void check_refused(const std::string& text, std::initializer_list<std::string> parts) {
  const std::string message = message_of<ConfigError>([&] { return parse_config(text, "d.json"); });
  CHECK_MESSAGE(message.starts_with("d.json: "), text, " gives ", message);
  check_says(message, parts);
}

void check_op_refused(const std::string& kind, const std::string& keys, std::initializer_list<std::string> parts) {
  Json entry = {{"name", "mine"}, {"op", kind}, {"dtype", "f16"}, {"shape", {-1, 256}}};
  entry.update(Json::parse("{" + keys + "}"));
  check_refused(config_with(entry.dump()), {"op \"mine\": "});
  check_refused(config_with(entry.dump()), parts);
}

Json first_entry(const std::string& path) { return to_entry(std::get<OpSpec>(read_config(path).entries.at(0))); }

}  // namespace

TEST_SUITE_BEGIN("runtime");

TEST_CASE("a config reads the same however it was saved or typed") {
  const TempDir dir;
  const Json clean = first_entry(
      dir.write("a.json", config_with(R"({"name": "n", "op": "group_norm", "dtype": "f16", "shape": [2, 4, 8],
      "groups": 2, "layout": "channels_last", "quant": {"dtype": "fp8_e4m3", "mode": "static"}})")));
  const std::string typed = "\xEF\xBB\xBF// note\r\n" +
                            config_with(R"({"name": "n", /* note */ "op": "Group_Norm", "dtype": "torch.Float16",
      "shape": [2, 4.0, 8], "groups": 2, "layout": "NHWC", "quant": {"dtype": "float8_e4m3fn", "mode": "STATIC"}})") +
                            "\r\n";
  CHECK(first_entry(dir.write("b.json", typed)) == clean);
  const std::string utf16 = dir.write("c.json", std::string("\xFF\xFE{\0}\0", 6));
  check_throws<ConfigError>([&] { return read_config(utf16); }, {"c.json", "UTF-8"});
  check_throws<ConfigError>([&] { return read_config(dir / "absent.json"); }, {"absent.json", "No such file"});
  check_throws<ConfigError>([&] { return read_config(dir.path()); }, {"directory"});
}

TEST_CASE("settings are read, with paths from the config's folder") {
  const Config config =
      parse_config(config_with("", R"("targets": ["SM_90", "sm_86", "sm_100a", "sm_120f"], "on_miss": "fail",
      "cache": {"dir": "c", "read_only_dirs": ["/r", "s"], "max_bytes": 1e6},)"),
                   "/etc/model/d.json");
  CHECK(config.targets == std::vector<Target>{{90}, {86}, {100}, {120}});
  CHECK(config.settings.on_miss == OnMiss::fail);
  CHECK(config.settings.cache_dir == "/etc/model/c");
  CHECK(config.settings.read_only_dirs == std::vector<std::filesystem::path>{"/r", "/etc/model/s"});
  CHECK(config.settings.max_bytes == 1000000);
}

TEST_CASE("broken JSON is refused by its line") {
  check_refused("{\n\"version\": 1,\n\"ops\": [,]\n}", {"line 3"});
  check_refused("{\n\"version\": 1,\n\"ops\": [],\n}", {"line 4"});
  check_refused("{\n\"version\": 1e999}", {"line 2", "overflow"});
  check_refused("", {"line 1"});
  check_refused("[]", {"should be an object"});
}

TEST_CASE("the top level is checked") {
  check_refused(R"({"ops": []})", {"\"version\"", "required"});
  check_refused(R"({"version": 1})", {"\"ops\"", "required"});
  check_refused(R"({"version": 2, "new": 0})", {"is 2", "reads version 1"});
  check_refused(config_with("", R"("target": [],)"), {"unknown key \"target\"", "did you mean \"targets\""});
  check_refused(config_with("", R"("targets": ["sm_70"],)"), {"\"targets\"", "sm_75"});
  check_refused(config_with("", R"("targets": ["sm_90f"],)"), {"\"targets\"", "not a target"});
  check_refused(config_with("", R"("cache": {"max_bytes": "1G"},)"), {"\"cache\"", "\"max_bytes\"", "whole number"});
  check_refused(config_with("", R"("cache": {"dir": "~/c"},)"), {"\"dir\"", "shell"});
  check_refused(config_with("3"), {"ops[0]", "object"});
  check_refused(config_with(R"({"op": "add", "dtype": "f16", "shape": [1]})"), {"ops[0]", "\"name\"", "required"});
}

TEST_CASE("repeats are refused") {
  check_refused(config_with(one_kernel_op() + "," + one_kernel_op()), {"op \"w1001\"", "same name"});
  check_refused(config_with(R"({"quant": {"min": 1, "min": 2}, "name": "late"})"),
                {"\"late\"", "\"quant\"", "key \"min\"", "twice"});
  check_refused(R"({"version": 1, "version": 1, "ops": []})", {"key \"version\"", "twice"});
}

TEST_CASE("input past a limit is refused") {
  check_refused(std::string(1000000, '['), {"nested", "16"});
  std::string ops = "{}";
  for (std::size_t i = 0; i < kMaxOps; ++i) ops += ",{}";
  check_refused(config_with(ops), {"10001 entries", "10000"});
  const TempDir dir;
  const std::string huge = dir.write("huge.json", "");
  std::filesystem::resize_file(huge, std::size_t{1} << 32);
  check_throws<ConfigError>([&] { return read_config(huge); }, {"huge.json", "4 MiB"});
}

TEST_CASE("a bad key or value names the op and the key") {
  check_op_refused("layer_norm", R"("epsilon": 1)", {"unknown key \"epsilon\"", "did you mean \"eps\""});
  check_op_refused("layer_norm", R"("Eps": 1)", {"did you mean \"eps\""});
  check_op_refused("layernorm", "", {"key \"op\"", "did you mean \"layer_norm\""});
  check_op_refused("layer_norm", R"("inputs": ["wieght"])", {"key \"inputs\"", "did you mean \"weight\""});
  check_op_refused("layer_norm", R"("inputs": ["mean"])", {"mean belongs in \"outputs\""});
  check_op_refused("layer_norm", R"("inputs": ["bias", "bias"])", {"twice"});
  check_op_refused("layer_norm", R"("eps": "1e-5")", {"key \"eps\"", "a number"});
  check_op_refused("layer_norm", R"("eps": -1)", {"key \"eps\"", "negative"});
  check_op_refused("layer_norm", R"("eps": 1e-60)", {"key \"eps\"", "f32"});
  check_op_refused("layer_norm", R"("dtype": "int8")", {"key \"dtype\"", "quant"});
  check_op_refused("layer_norm", R"("param_dtype": "int32")", {"key \"param_dtype\"", "f32"});
  check_op_refused("layer_norm", R"("input_bias_dtype": "bf16")", {"key \"input_bias_dtype\"", "f32"});
  check_op_refused("layer_norm", R"("residual_dtype": "bf16")", {"key \"residual_dtype\"", "f32"});
  check_op_refused("layer_norm", R"("launch": {"pack_size": 3})", {"key \"pack_size\"", "power of two"});
  check_op_refused("layer_norm", R"("launch": {"block_size": 48})", {"key \"block_size\"", "32"});
  check_op_refused("activation", "", {"key \"activation\"", "required"});
}

TEST_CASE("a block format or a scale layout that does not fit is refused") {
  const auto check_quant = [](const std::string& quant, const std::string& more,
                              std::initializer_list<std::string> parts) {
    check_op_refused("add", R"("quant": {)" + quant + "}" + more, parts);
  };
  const std::string mx = R"("dtype": "fp4_e2m1", "mode": "mx")";
  const std::string groups = R"("dtype": "fp8_e4m3", "mode": "per_group", "group_size": 64)";
  check_quant(mx, R"(, "shape": [-1, 48])", {"key \"mode\"", "blocks of 32", "48"});
  check_quant(R"("dtype": "fp4_e2m1", "mode": "per_token")", "", {"key \"dtype\"", "needs the mode mx or nvfp4"});
  check_quant(R"("dtype": "fp8_e4m3", "mode": "nvfp4")", "", {"key \"dtype\"", "should be fp4_e2m1"});
  check_quant(R"("dtype": "fp8_e8m0", "mode": "mx")", "", {"key \"dtype\"", "is fp8_e8m0"});
  check_quant(mx + R"(, "group_size": 32)", "", {"key \"group_size\"", "does not apply"});
  check_quant(mx + R"(, "scale_layout": "column_major")", "", {"key \"scale_layout\"", "row_major or swizzled"});
  check_quant(mx, R"(, "inputs": ["static_scale"])", {"static_scale needs static quantization, or nvfp4"});
  check_quant(mx, R"(, "inputs": ["amax_limit"])", {"amax_limit needs per_token or per_group"});
  check_quant(mx, R"(, "launch": {"pack_size": 1})", {"key \"pack_size\"", "at least 2"});
  check_quant(groups + R"(, "scale_rounding": "floor")", "", {"key \"scale_rounding\"", "does not apply"});
  check_quant(groups + R"(, "scale_layout": "swizzled")", "", {"key \"scale_layout\"", "is swizzled"});
  check_quant(groups + R"(, "scale_layout": "packed_ue8m0")", "", {"key \"scale_layout\"", "power_of_two"});
  check_quant(groups + R"(, "scale_layout": "column_major_batched")", "", {"key \"scale_layout\"", "[E, T, W]"});
}

TEST_CASE("a bad shape or axis is refused") {
  check_op_refused("layer_norm", R"("shape": [4, -1])", {"key \"shape\"", "axis 1 cannot be -1"});
  check_op_refused("layer_norm", R"("shape": [])", {"key \"shape\"", "1 to 8"});
  check_op_refused("layer_norm", R"("shape": [1, 1, 1, 1, 1, 1, 1, 1, 1])", {"key \"shape\"", "9 axes"});
  check_op_refused("layer_norm", R"("shape": [2.5])", {"key \"shape\"", "whole number"});
  check_op_refused("layer_norm", R"("shape": [1073741825])", {"2^30"});
  check_op_refused("add", R"("shape": [4294967296, 4294967296])", {"2^48"});
  check_op_refused("layer_norm", R"("begin_axis": 2)", {"key \"begin_axis\"", "-2 to 1"});
  check_op_refused("l2_norm", R"("axis": -3)", {"key \"axis\"", "-2 to 1"});
  check_op_refused("group_norm", "", {"key \"groups\"", "required"});
  check_op_refused("group_norm", R"("groups": 3)", {"key \"groups\"", "256 channels"});
  check_op_refused("activation", R"("activation": "silu", "gated": true, "shape": [7])", {"even"});
}

TEST_CASE("a key or tensor that does not apply is refused, even at its default") {
  check_op_refused("add", R"("axis": -1)", {"key \"axis\"", "does not apply to add"});
  check_op_refused("add", R"("eps": 1e-5)", {"key \"eps\"", "does not apply to add"});
  check_op_refused("rms_norm", R"("gated": false)", {"key \"gated\""});
  check_op_refused("rms_norm", R"("outputs": ["mean"])", {"key \"outputs\"", "mean does not apply"});
  check_op_refused("rms_norm", R"("outputs": ["residual_out"])", {"needs the input residual"});
  check_op_refused("rms_norm", R"("residual_alpha": 2)", {"key \"residual_alpha\""});
  check_op_refused("rms_norm", R"("inputs": ["static_scale"])", {"static quantization"});
}

TEST_CASE("gates, norms and counts that have no meaning together are refused") {
  check_op_refused("add", R"("inputs": ["gate"])", {"gate does not apply to add"});
  check_op_refused("activation", R"("activation": "silu", "gated": true, "inputs": ["gate"])",
                   {"gate cannot be combined"});
  check_op_refused("activation", R"("activation": "silu", "gate_layout": "interleaved")",
                   {"key \"gate_layout\"", "gated"});
  check_op_refused("rms_norm", R"("up_offset": 1)", {"key \"up_offset\"", "gate"});
  check_op_refused("rms_norm", R"("inputs": ["gate"], "gate_limit": -1)", {"key \"gate_limit\"", "negative"});
  check_op_refused("rms_norm", R"("gate_before_norm": true)", {"needs the input gate"});
  check_op_refused("rms_norm", R"("shape": [8, 8], "axis": 0, "inputs": ["gate"], "gate_before_norm": true)",
                   {"last axes"});
  check_op_refused("layer_norm", R"("inputs": ["input_norm_weight"])", {"input_norm_weight needs an rms_norm"});
  check_op_refused("layer_norm", R"("shape": [8, 8], "axis": 0, "begin_axis": 0)", {"key \"axis\"", "begin_axis"});
  check_op_refused("rms_norm", R"("per_head_params": true)", {"key \"per_head_params\"", "weight"});
  check_op_refused("rms_norm", R"("shape": [8], "per_head_params": true)", {"two axes"});
  check_op_refused("rms_norm", R"("inputs": ["row_counts"])", {"row_counts", "[E, T, W]"});
  check_op_refused("add", R"("y_dtype": "f32", "quant": {"dtype": "int8", "mode": "static"})",
                   {"key \"y_dtype\"", "quant"});
}

TEST_CASE("a bad rope is refused") {
  const auto check_rope = [](const std::string& keys, std::initializer_list<std::string> parts) {
    check_op_refused("add", R"("inputs": ["cos", "sin"], "rope": )" + keys, parts);
  };
  check_rope("{}", {"in \"rope\"", "key \"style\"", "required"});
  check_rope(R"({"style": "half", "head_dim": 96})", {"key \"head_dim\"", "256"});
  check_rope(R"({"style": "half", "dims": 0})", {"key \"dims\"", "even"});
  check_rope(R"({"style": "half", "dims": 7})", {"key \"dims\"", "even"});
  check_rope(R"({"style": "half", "dims": 64, "offset": 200})", {"key \"offset\"", "192"});
  check_rope(R"({"style": "half", "table_dtype": "bf16"})", {"key \"table_dtype\"", "f32"});
  check_rope(R"({"style": "half"}, "shape": [4, -1])", {"axis 1 cannot be -1"});
  check_rope(R"({"style": "half", "dims": 24}, "launch": {"pack_size": 8})", {"key \"pack_size\"", "can be 4"});
  check_rope(R"({"style": "half", "dims": 6}, "quant": {"dtype": "int8", "mode": "per_group", "group_size": 64})",
             {"per_group cannot follow"});
  check_op_refused("add", R"("inputs": ["cos"], "rope": {"style": "half"})", {"cos and sin"});
  check_op_refused("add", R"("inputs": ["positions"])", {"positions needs \"rope\""});
  check_op_refused("l2_norm", R"("rope": {"style": "half"})", {"does not apply to l2_norm"});
}

TEST_CASE("a bad qkv is refused") {
  const auto check_qkv = [](const std::string& keys, std::initializer_list<std::string> parts) {
    check_op_refused("qkv", R"("shape": [-1, 8, 64], "kv_heads": 2, )" + keys, parts);
  };
  check_op_refused("qkv", R"("kv_heads": 2)", {"3 to 8 axes"});
  check_op_refused("qkv", R"("shape": [-1, 8, 64])", {"key \"kv_heads\"", "required"});
  check_op_refused("qkv", R"("shape": [-1, 8, 63], "kv_heads": 2)", {"even"});
  check_op_refused("rms_norm", R"("inputs": ["k_weight"])", {"k_weight does not apply to rms_norm"});
  check_qkv(R"("outputs": ["k_cache"])", {"k_cache needs the input slots"});
  check_qkv(R"("inputs": ["slots", "places"], "outputs": ["k_cache"])", {"places cannot go with slots"});
  check_qkv(R"("inputs": ["places"], "outputs": ["k_cache"])", {"places needs x of shape [sequences, tokens"});
  check_qkv(R"("inputs": ["slots"])", {"slots needs the output"});
  check_qkv(R"("inputs": ["slots", "k_scale"], "outputs": ["k_cache"])", {"k_scale", "fp8"});
  check_qkv(R"("inputs": ["slots"], "outputs": ["k_cache"], "cache_dtype": "int8")",
            {"key \"cache_dtype\"", "fp8_e4m3"});
  check_qkv(R"("inputs": ["bias"])", {"bias does not apply to qkv"});
  check_qkv(R"("eps": 1e-5)", {"key \"eps\"", "weight"});
  check_qkv(R"("quant": {"dtype": "int8", "mode": "static"})", {"key \"quant\"", "does not apply to qkv"});
}

TEST_CASE("bad quantization and epilogues are refused") {
  check_op_refused("add", R"("quant": {"dtype": "int8"})", {"in \"quant\"", "key \"mode\"", "required"});
  check_op_refused("add", R"("quant": {"dtype": "fp8_e4m3", "mode": "static", "round": "even"})",
                   {"key \"round\"", "does not apply"});
  check_op_refused("add", R"("quant": {"dtype": "int8", "mode": "static", "max": 200})", {"key \"max\"", "127"});
  check_op_refused("add", R"("quant": {"dtype": "int8", "mode": "static", "min": 5, "max": 4})", {"key \"min\""});
  check_op_refused("add", R"("quant": {"dtype": "int8", "mode": "per_group", "group_size": 48})", {"32, 64 or 128"});
  check_op_refused("add", R"("shape": [96], "quant": {"dtype": "int8", "mode": "per_group", "group_size": 64})",
                   {"divide", "96"});
  check_op_refused("group_norm", R"("groups": 2, "quant": {"dtype": "int8", "mode": "per_token"})",
                   {"key \"mode\"", "last axis"});
  check_op_refused("add", R"("epilogue": {"expression": "v; }"})", {"key \"expression\"", "one expression"});
  check_op_refused("add", R"("epilogue": {"expression": "v", "scalars": {"a b": 1}})",
                   {"key \"scalars\"", "identifier"});
}

TEST_CASE("a template's entries are checked") {
  const std::string templates = R"("templates": [{"name": "softmax", "file": "s.cuh", "parameters": ["T"]}],)";
  check_refused(config_with(R"({"name": "k", "template": "softmx"})", templates),
                {"op \"k\"", "did you mean \"softmax\""});
  check_refused(config_with(R"({"name": "k", "template": "softmax"})", templates), {"\"T\" needs"});
  check_refused(config_with(R"({"name": "k", "template": "softmax", "parameters": {"T": "int>"}})", templates),
                {"key \"T\"", "unknown value"});
  check_refused(config_with("", R"("templates": [{"name": "t", "file": "s.cuh", "kernel": "f();"}],)"),
                {"template \"t\"", "key \"kernel\""});
}

TEST_SUITE_END();

}  // namespace fusejit::tests
