#include <cmath>

#include "tests/kernels/coverage.hpp"
#include "tools/ops/family.hpp"

namespace fusejit::tests {
namespace {

constexpr int kCodes = 256;

// Each is a plain product with an output for each code, in f32.
std::vector<OpSpec> format_specs() {
  std::vector<OpSpec> specs = named_specs_of(OpKind::linear);
  std::erase_if(specs, [](const OpSpec& spec) { return !spec.name.starts_with("codes."); });
  if (!on_real_gpu()) return specs;
  std::vector<std::string> formats{R"("fp4_e2m1", "weight_scale_dtype": "fp8_e4m3", "weight_group_size": 16)"};
  for (const char* codes : {"int8", "fp8_e4m3", "fp8_e5m2", "fp4_e2m1"}) {
    for (const char* scales :
         {R"("f32")", R"("bf16", "weight_group_size": 128)", R"("fp8_e8m0", "weight_group_size": 32)"}) {
      formats.push_back(fmt::format(R"("{}", "weight_scale_dtype": {})", codes, scales));
    }
  }
  for (const std::string& format : formats) {
    for (const char* dtype : {"f16", "bf16"}) {
      specs.push_back(parse_op(fmt::format(R"({{"op": "linear", "dtype": "{}", "shape": [-1, 1024], "y_dtype": "f32",
          "out_features": 256, "inputs": ["weight_scale"], "weight_dtype": {}}})",
                                           dtype, format)));
    }
  }
  return specs;
}

// All 256 where a scale is a byte. Wider ones include zeros, NaN and the least of f16, bf16 and f32.
void set_scale(HostTensor& scales, std::int64_t index, int number) {
  constexpr std::array kValues{0.0, -0.0, double{NAN}, 0x1p-24, 0x1p-133, 0x1p-149, 0x3p-140, -1.3, 777.7};
  if (size_of(scales.dtype) == 1) {
    scales.bytes[index] = static_cast<char>(number);
  } else {
    scales.set(index, kValues[number % kValues.size()]);
  }
}

// Output n has the code n at one place, and zeros elsewhere. Each round gives it another place and another scale.
HostTensors with_one_code_each(const OpSpec& spec, HostTensors inputs, int round) {
  HostTensor& x = inputs.at(Role::x);
  for (std::int64_t i = 0; i < x.count(); ++i) x.set(i, std::ldexp(i % 3 == 0 ? -1 : 1, static_cast<int>(i % 7) - 3));
  HostTensor& weight = inputs.at(Role::weight);
  HostTensor& scales = inputs.at(Role::weight_scale);
  std::ranges::fill(weight.bytes, 0);
  for (int n = 0; n < kCodes; ++n) {
    const std::int64_t k = (37 * n + round) % spec.width();
    if (weight.dtype == DType::fp4_e2m1) {
      weight.bytes[(n * spec.width() + k) / 2] = static_cast<char>(n % 16 << k % 2 * 4);
    } else {
      weight.bytes[spec.transposed ? k * kCodes + n : n * spec.width() + k] = static_cast<char>(n);
    }
    for (std::int64_t group = 0; group < scales.shape[1]; ++group) {
      set_scale(scales, n * scales.shape[1] + group, n / 16 + 16 * round + round / 16);
    }
  }
  return inputs;
}

// The products of Llama 8B, gpt-oss and DeepSeek, in the formats of their checkpoints.
std::vector<OpSpec> checkpoint_products() {
  std::vector<OpSpec> specs;
  for (const char* members : {
           R"("shape": [-1, 4096], "out_features": 4096, "out_features2": 1024, "out_features3": 1024,
              "weight_dtype": "int8", "weight_scale_dtype": "bf16", "norm_kind": "rms", "constant_weights": true,
              "inputs": ["norm_weight", "weight_scale", "weight2_scale", "weight3_scale"])",
           R"("shape": [-1, 4096], "out_features": 7168, "out_features2": 7168, "gated": true, "activation": "silu",
              "weight_dtype": "fp4_e2m1", "weight_scale_dtype": "fp8_e4m3", "weight_group_size": 16,
              "inputs": ["weight_scale", "weight2_scale", "weight_static_scale", "weight2_static_scale"])",
           R"("shape": [-1, 14336], "out_features": 2100, "weight_dtype": "fp4_e2m1", "weight_group_size": 32,
              "weight_scale_dtype": "fp8_e8m0", "swizzled_scales": true, "inputs": ["weight_scale", "y_residual"])",
           R"("shape": [-1, 5120], "out_features": 4200, "weight_dtype": "fp4_e2m1", "weight_group_size": 32,
              "weight_scale_dtype": "fp8_e8m0", "norm_kind": "rms", "inputs": ["weight_scale", "residual"])",
           R"("shape": [-1, 7168], "out_features": 576, "weight_dtype": "fp8_e4m3", "weight_group_size": 128,
              "weight_group_outputs": 128, "inputs": ["weight_scale"])",
           R"("shape": [-1, 4, 2880], "num_experts": 6, "out_features": 720, "weight_dtype": "fp4_e2m1",
              "weight_scale_dtype": "fp8_e8m0", "weight_group_size": 32,
              "inputs": ["weight_scale", "bias", "expert_weights"])",
       }) {
    specs.push_back(parse_op(fmt::format(R"({{"op": "linear", "dtype": "bf16", {}}})", members)));
  }
  return specs;
}

}  // namespace

TEST_SUITE_BEGIN("narrow weights");

TEST_CASE("every code, times zero, subnormal, NaN and other scales, gives the float64 product rounded once") {
  for (const OpSpec& spec : format_specs()) {
    // 16 rounds pair each fp4 code with each scale, and any code with each wide scale.
    const bool has_more = on_real_gpu() && spec.weight_dtype != DType::fp4_e2m1 && spec.width() < kCodes;
    const HostTensors drawn = tools::random_inputs(spec, {2, spec.width()}, 1);
    std::int64_t wrong = 0;
    for (int round = 0; round < (has_more ? kCodes : 16); ++round) {
      const HostTensors inputs = with_one_code_each(spec, drawn, round);
      const std::vector<double> got = values_of(run(spec, inputs).at(Role::y));
      const std::vector<double> wanted = values_of(tools::compute_reference(spec, inputs).at(Role::y));
      for (std::size_t i = 0; i < got.size(); ++i) {
        wrong += got[i] == wanted[i] || (std::isnan(got[i]) && std::isnan(wanted[i])) ? 0 : 1;
      }
    }
    CHECK_MESSAGE(wrong == 0, to_entry(spec).dump());
  }
}

TEST_CASE("the products of quantized checkpoints pass the trials" * doctest::skip(!on_real_gpu())) {
  check_covered(try_all(checkpoint_products(), false), {"stream_weights"}, {"any alignment", "aligned", "reread"});
}

TEST_CASE("random formats, with random mixes of options, pass the trials" * doctest::skip(!on_real_gpu())) {
  std::vector<OpSpec> specs = random_specs_of(OpKind::linear, 300);
  std::erase_if(specs, [](const OpSpec& spec) { return !spec.weight_dtype; });
  try_all(specs, false);
}

TEST_CASE("scales may leave out axes, or have them at size 1") {
  const OpSpec& spec = named_spec("codes.int8");
  HostTensors inputs = tools::random_inputs(spec, {3, spec.width()}, 1);
  for (const Dims& shape : {Dims{kCodes}, Dims{1}, Dims{1, 1}, Dims{kCodes, 1, 1}}) {
    inputs[Role::weight_scale] = tools::random_tensor(DType::f32, shape, 2, 1e-3);
    CHECK(inaccuracy(spec, inputs, run(spec, inputs)) == "");
  }
  inputs[Role::weight_scale] = HostTensor(DType::f32, {1, kCodes});
  CHECK_THROWS_WITH_AS(run(spec, inputs), doctest::Contains("weight_scale has shape [1, 256]"), ArgumentError);
}

TEST_SUITE_END();

}  // namespace fusejit::tests
