// The judge of the kernels, checked against known values and against outputs that it must reject.
#include <cmath>
#include <sstream>

#include "tests/kernels/harness.hpp"
#include "tests/support/messages.hpp"
#include "tools/ops/family.hpp"
#include "tools/reference/expression.hpp"
#include "tools/safetensors.hpp"

namespace fusejit::tests {

using namespace tools;

TEST_SUITE_BEGIN("tools");

TEST_CASE("narrow types round to nearest even") {
  CHECK(round_to(DType::f16, 2049) == 2048);
  CHECK(round_to(DType::f16, 2051) == 2052);
  CHECK(round_to(DType::f16, 0x1.8p-24) == 0x1p-23);
  CHECK(std::isinf(round_to(DType::f16, 65520)));
  CHECK(round_to(DType::bf16, 1 + 0x1p-8) == 1);
  CHECK(round_to(DType::fp8_e4m3, -1e9) == -448);
  CHECK(round_to(DType::fp8_e4m3, 0.002) == 0x1p-9);
  CHECK(round_to(DType::fp8_e5m2, 9) == 8);
  CHECK(filled(DType::f16, {1}, -2).bytes == std::string("\x00\xc0", 2));
  CHECK(filled(DType::fp8_e4m3, {1}, 448).bytes == "\x7e");
}

TEST_CASE("the reference agrees with PyTorch on GPT-2") {
  check_command(
      {"run", source_path("examples/gpt2/deploy.json"), "--reference", "--input",
       source_path("examples/gpt2/inputs.safetensors"), "--expect", source_path("examples/gpt2/pytorch.safetensors")},
      0, {"0 of 24576 codes differ"});
}

TEST_CASE("the reference gives known values") {
  const auto check_y = [](const std::string& members, const std::vector<double>& wanted) {
    const OpSpec spec = parse_op(R"({"dtype": "f64", "shape": [1, 2, 2], )" + members + "}");
    const HostTensor y =
        compute_reference(spec, {{Role::x, tensor_of_values(DType::f64, {1, 2, 2}, {3, -1, 4, 1})}}).at(Role::y);
    REQUIRE(y.count() == std::ssize(wanted));
    for (int i = 0; i < y.count(); ++i) CHECK(y.get(i) == doctest::Approx(wanted[i]).epsilon(1e-4));
  };
  check_y(R"("op": "rms_norm")", {1.34164, -0.44721, 1.37199, 0.34300});
  check_y(R"("op": "l2_norm", "axis": 1)", {0.6, -0.70711, 0.8, 0.70711});
  check_y(R"("op": "l2_norm", "axis": 1, "eps_mode": "clamp", "eps": 2)", {0.6, -0.5, 0.8, 0.5});
  check_y(R"("op": "group_norm", "groups": 2)", {1, -1, 1, -1});
  check_y(R"("op": "group_norm", "groups": 2, "layout": "NLC")", {-1, -1, 1, 1});
  check_y(R"("op": "activation", "activation": "gelu")", {2.99595, -0.15866, 3.99987, 0.84134});
  check_y(R"("op": "activation", "activation": "silu", "gated": true)", {-2.85772, 3.92806});
  check_y(R"("op": "add", "quant": {"dtype": "int8", "mode": "per_token"})", {127, -42, 127, 32});
  check_y(R"("op": "rms_norm", "axis": 1)", {0.84853, -1, 1.13137, 1});
  check_y(R"("op": "activation", "activation": "relu", "gated": true, "gate_limit": 3.5, "up_offset": 2)", {3, 10.5});
}

TEST_CASE("the reference turns the pairs of each style, and passes the rest through") {
  const auto turned = [](const std::string& style, double position) {
    const OpSpec spec = parse_op(
        R"({"op": "add", "dtype": "f64", "shape": [1, 5], "inputs": ["cos", "sin", "positions"], "rope": {"dims": 4, "offset": 1, "style": ")" +
        style + "\"}}");
    // Position 1 turns the first pair by a quarter, and the second by a half.
    return values_of(compute_reference(spec, {{Role::x, tensor_of_values(DType::f64, {1, 5}, {1, 2, 3, 4, 5})},
                                              {Role::cos, tensor_of_values(DType::f64, {2, 2}, {1, 1, 0, -1})},
                                              {Role::sin, tensor_of_values(DType::f64, {2, 2}, {0, 0, 1, 0})},
                                              {Role::positions, filled(DType::int32, {1}, position)}})
                         .at(Role::y));
  };
  CHECK(turned("half", 1) == std::vector<double>{1, -4, -3, 2, -5});
  CHECK(turned("interleaved", 1) == std::vector<double>{1, -3, 2, -4, -5});
  CHECK(std::isnan(turned("half", 2)[0]));
}

TEST_CASE("a write to a cache's unused place fails the check") {
  const OpSpec& spec = named_spec("qkv.paged");
  const HostTensors inputs = random_inputs(spec, with_dynamic_sizes(spec.shape, 3), 0);
  HostTensors outputs = compute_reference(spec, inputs);
  outputs.at(Role::v_cache).bytes.back() ^= 1;
  check_says(inaccuracy(spec, inputs, outputs), {"v_cache WRONG"});
}

TEST_CASE("one wrong or unwritten element of any output fails the check") {
  for (const char* name : {"ln.f16.1024", "rms.token", "gn.first", "rope.half", "qkv.long"}) {
    const OpSpec& spec = named_spec(name);
    const HostTensors inputs = random_inputs(spec, with_dynamic_sizes(spec.shape, 2), 0);
    const HostTensors right = compute_reference(spec, inputs);
    CHECK(inaccuracy(spec, inputs, right) == "");
    for (const auto& [role, tensor] : right) {
      for (const double wrong : {tensor.get(1) * 1.3 + 0.01, std::nan("")}) {
        HostTensors outputs = right;
        outputs[role].set(1, wrong);
        CHECK_FALSE(check_against_reference(spec, inputs, outputs).at(role).passed());
      }
    }
  }
}

TEST_CASE("a block's wrong scale or dirty padding fails the check") {
  for (const char* name : {"mx.fp4", "nvfp4.plain", "ue8m0.experts"}) {
    const OpSpec& spec = named_spec(name);
    HostTensors inputs = random_inputs(spec, with_dynamic_sizes(spec.shape, 2), 0);
    if (spec.has(Role::row_counts)) inputs[Role::row_counts] = filled(DType::int32, {2}, 2);
    const HostTensors right = compute_reference(spec, inputs);
    CHECK(inaccuracy(spec, inputs, right) == "");
    for (const std::size_t byte : {std::size_t{0}, right.at(Role::scale).bytes.size() - 1}) {
      HostTensors outputs = right;
      outputs[Role::scale].bytes[byte] ^= 1;
      check_says(inaccuracy(spec, inputs, outputs), {"scale WRONG"});
    }
  }
}

TEST_CASE("4-bit codes and exponents go through safetensors files, as their own types or as bytes") {
  const TempDir dir;
  const std::string file = dir / "out.safetensors";
  const std::vector<std::string> run{"run", source_path("tools/trials/sample.json"), "--op=mx.fp4", "--reference"};
  const auto with = [&](std::vector<std::string> flags) {
    flags.insert(flags.begin(), run.begin(), run.end());
    return flags;
  };
  check_command(with({"--output", file}), 0, {});
  check_command(with({"--expect", file}), 0, {"y 0 of", "scale 0 of"});
  const HostTensor codes = SafetensorsReader(file).read("y");
  CHECK((codes.dtype == DType::fp4_e2m1 && codes.shape[1] == 48));

  const auto edited = [](const HostTensor& tensor, std::string_view from, std::string_view to) {
    std::string bytes = encode_safetensors({{"y", tensor}});
    REQUIRE(bytes.find(from) != std::string::npos);
    return SafetensorsReader(std::make_unique<std::istringstream>(bytes.replace(bytes.find(from), from.size(), to)),
                             "f");
  };
  HostTensor as_bytes = codes;
  as_bytes.dtype = DType::int8;
  CHECK(edited(as_bytes, "I8", "U8").read("y", DType::fp4_e2m1) == codes);
  check_throws<ConfigError>([&] { return edited(as_bytes, "I8", "U8").read("y", DType::f16); }, {"U8"});
  check_throws<ConfigError>([&] { return edited({DType::fp4_e2m1, {3, 1}}, "[3,2]", "[2,3]").read("y"); },
                            {"whole bytes"});
}

TEST_CASE("a finite scale beside a NaN fails the check") {
  for (const char* name : {"quantize.token", "quantize.group", "rms.group"}) {
    const OpSpec& spec = named_spec(name);
    HostTensors inputs{{Role::x, filled(spec.dtype, {1, spec.shape[1]}, 1)}};
    inputs[Role::x].set(0, std::nan(""));
    HostTensors outputs = compute_reference(spec, inputs);
    CHECK(std::isnan(outputs.at(Role::scale).get(0)));
    CHECK(passed(check_against_reference(spec, inputs, outputs)));
    outputs[Role::scale].set(0, 1);
    CHECK_FALSE(check_against_reference(spec, inputs, outputs).at(Role::scale).passed());
  }
}

TEST_CASE("more than 0.1% of codes one step away fails the check") {
  const HostTensor right = filled(DType::int8, {100000}, 5);
  HostTensor codes = right;
  for (int i = 0; i < 100; ++i) codes.set(i, 6);
  CHECK(compare(codes, right).passed());
  codes.set(100, 4);
  CHECK_FALSE(compare(codes, right).passed());
}

TEST_CASE("epilogues are evaluated by C's rules, or not at all") {
  const auto at_two = [](const char* expression) { return interpret({expression, {{"k", 3}}})(2); };
  CHECK(at_two("1 + k * v - 4 / v") == 5);
  CHECK(at_two("v * (1 / 2)") == 0);
  CHECK(at_two("v >= k || v < 0 ? 0.5f : -fmaxf(v, k)") == -3);
  CHECK(at_two("k * tanhf(v / k)") == doctest::Approx(1.748349));
  check_throws<NoReference>([&] { return at_two("v + __saturatef(v)"); }, {"__saturatef"});
}

TEST_SUITE_END();

}  // namespace fusejit::tests
