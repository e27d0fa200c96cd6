// MX and NVFP4 at the values where a tolerance would hide a fault.
#include <doctest/doctest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "runtime/spec/shapes.hpp"
#include "tests/kernels/harness.hpp"
#include "tools/ops/family.hpp"
#include "tools/reference/scales.hpp"

namespace fusejit::tests {
namespace {

std::vector<double> every_finite_bf16() {
  std::vector<double> values;
  for (std::uint32_t bits = 0; bits < 0x10000; ++bits) {
    if (const auto value = std::bit_cast<float>(bits << 16); std::isfinite(value)) values.push_back(value);
  }
  return values;
}

// Whole rows of these values, with zeros after them.
HostTensors inputs_of(const OpSpec& spec, std::vector<double> x, double static_scale = 1) {
  const std::int64_t width = spec.shape[1];
  x.resize((x.size() + width - 1) / width * width);
  HostTensors inputs{{Role::x, tensor_of_values(spec.dtype, {std::ssize(x) / width, width}, x)}};
  if (spec.has(Role::static_scale)) inputs[Role::static_scale] = filled(DType::f32, {1}, static_scale);
  return inputs;
}

void check_same_bits_as_reference(const OpSpec& spec, const HostTensors& inputs) {
  const HostTensors outputs = run(spec, inputs);
  for (const auto& [role, wanted] : tools::compute_reference(spec, inputs)) {
    const std::string& got = outputs.at(role).bytes;
    const auto wrong = std::ranges::mismatch(got, wanted.bytes).in1;
    CHECK_MESSAGE(wrong == got.end(), spec.name, ": ", detail::name_of(role), " differs at byte ", wrong - got.begin());
  }
}

// Those of `values` that are no larger than `peak`, in blocks that each start with it.
std::vector<double> in_blocks_with(double peak, const std::vector<double>& values, int block) {
  std::vector<double> x;
  for (const double value : values) {
    if (std::abs(value) > peak) continue;
    if (x.size() % block == 0) x.push_back(peak);
    x.push_back(value);
  }
  return x;
}

}  // namespace

TEST_SUITE_BEGIN("field cases");

TEST_CASE("every bf16 value gets its code in a block format") {
  const std::vector<double> all = every_finite_bf16();
  for (const char* name : {"mx.e4m3", "mx.fp4", "nvfp4.plain"}) {
    const OpSpec& spec = named_spec(name);
    const double limit = detail::format_of(spec.quant.value().dtype).limit;
    check_same_bits_as_reference(spec, inputs_of(spec, all));
    check_same_bits_as_reference(spec, inputs_of(spec, in_blocks_with(limit, all, spec.scale_group())));
  }
}

TEST_CASE("every bf16 magnitude gets its scale in a block format") {
  for (const char* name : {"mx.e4m3", "mx.fp4", "nvfp4.plain"}) {
    const OpSpec& spec = named_spec(name);
    std::vector<double> x;
    for (const double value : every_finite_bf16()) {
      if (value < 0) continue;
      const std::size_t block = x.size() / spec.scale_group();
      x.resize(x.size() + spec.scale_group());
      x[block * spec.scale_group() + block % spec.scale_group()] = block % 3 == 0 ? -value : value;
    }
    check_same_bits_as_reference(spec, inputs_of(spec, x));
  }
}

TEST_CASE("4-bit codes round to nearest even, with the first of two in the low half") {
  const OpSpec& spec = named_spec("mx.fp4");
  const HostTensors outputs = run(spec, inputs_of(spec, {6, -0.5, 0.25, 0.75, 1.25, 1.75, 2.5, 3.5, -5, -0.0}));
  CHECK(outputs.at(Role::y).bytes.starts_with("\x97\x20\x42\x64\x8e"));
  CHECK(outputs.at(Role::scale).bytes[0] == 127);
}

TEST_CASE("nvfp4 codes near a tie are those of the exact quotient, with any static scale") {
  const OpSpec& spec = named_spec("nvfp4.plain");
  const std::vector<double> x = in_blocks_with(3, every_finite_bf16(), spec.scale_group());
  for (const double scale : {3.0 / 2688, 1 / 96.0, 0.1}) check_same_bits_as_reference(spec, inputs_of(spec, x, scale));
  for (const double factor : {0x1p-125, 0x1p125}) {
    check_same_bits_as_reference(spec, inputs_of(spec, {3 * factor, factor, -0.5 * factor}, factor / 256));
  }
}

TEST_CASE("a block of zeros has zero codes, and one with a NaN or an infinity a NaN scale") {
  constexpr double kInf = std::numeric_limits<double>::infinity();
  for (const char* name : {"mx.e4m3", "mx.fp4", "nvfp4.plain"}) {
    const OpSpec& spec = named_spec(name);
    const std::int64_t block = spec.scale_group();
    std::vector<double> x(6 * block, 1.0);
    std::fill_n(x.begin(), block, 0.0);
    x[2 * block - 1] = std::nan("");
    x[2 * block] = kInf;
    x[3 * block + 9] = -kInf;
    x[4 * block + 3] = -std::nan("");
    const HostTensors inputs = inputs_of(spec, x);
    const HostTensors outputs = run(spec, inputs);
    CHECK(inaccuracy(spec, inputs, outputs) == "");
    const HostTensor scales = tools::plain_scales(spec, inputs.at(Role::x).shape, outputs.at(Role::scale));
    CHECK(scales.bytes[0] == 0);
    CHECK(outputs.at(Role::y).bytes.starts_with(std::string(block / 2, '\0')));
    for (int i = 1; i < 5; ++i) CHECK_MESSAGE(std::isnan(scales.get(i)), name, " ", i);
    CHECK(outputs.at(Role::y).get(5 * block) * scales.get(5) == doctest::Approx(1).epsilon(0.07));
  }
}

TEST_CASE("an nvfp4 block whose scale rounds to zero has zero codes") {
  const OpSpec& spec = named_spec("nvfp4.plain");
  const HostTensors outputs = run(spec, inputs_of(spec, {0.005, -0.005, -0.0, 0.001}));
  CHECK(outputs.at(Role::scale).bytes == std::string(3, '\0'));
  CHECK(outputs.at(Role::y).bytes == std::string(24, '\0'));
}

// Outputs start as poison, and the reference's padding is zero.
TEST_CASE("swizzled scales get clean padding for any number of rows") {
  const OpSpec& spec = named_spec("mx.fp4");
  for (const std::int64_t rows : {1, 31, 33, 127, 128, 129, 300, 4099}) {
    check_same_bits_as_reference(spec, tools::random_inputs(spec, {rows, spec.shape[1]}, rows));
  }
}

TEST_CASE("the padding of scales is cleared even if every row is left out") {
  for (const char* name : {"nvfp4.experts", "ue8m0.experts"}) {
    const OpSpec& spec = named_spec(name);
    HostTensors inputs = tools::random_inputs(spec, {3, 5, spec.shape[2]}, 0);
    inputs[Role::row_counts] = filled(DType::int32, {3}, 0);
    const std::string bytes = run(spec, inputs).at(Role::scale).bytes;
    const std::int64_t scales = 15 * scales_in_row(spec);
    CHECK(std::ranges::count(bytes, static_cast<char>(tools::DeviceBuffer::kPoison)) == scales);
    CHECK(std::ranges::count(bytes, '\0') == std::ssize(bytes) - scales);
  }
}

TEST_SUITE_END();

}  // namespace fusejit::tests
