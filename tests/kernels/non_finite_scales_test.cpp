// What a NaN or an infinity among a dynamic quantizer's values does to their scale.
#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>

#include "runtime/spec/shapes.hpp"
#include "tests/kernels/harness.hpp"
#include "tools/reference/random_inputs.hpp"
#include "tools/reference/scales.hpp"

namespace fusejit::tests {
namespace {

// Three rows of ones, with `value` in the last place of the middle one.
HostTensors quantized_with(const OpSpec& spec, double value) {
  HostTensors inputs = tools::random_inputs(spec, {3, spec.shape[1]}, 0);
  inputs[Role::x] = filled(spec.dtype, {3, spec.shape[1]}, 1);
  inputs[Role::x].set(2 * spec.shape[1] - 1, value);
  HostTensors outputs = run(spec, inputs);
  CHECK(inaccuracy(spec, inputs, outputs) == "");
  return outputs;
}

std::vector<std::int64_t> places_not_finite(const HostTensor& tensor) {
  std::vector<std::int64_t> places;
  for (std::int64_t i = 0; i < tensor.count(); ++i) {
    if (!std::isfinite(tensor.get(i))) places.push_back(i);
  }
  return places;
}

}  // namespace

TEST_SUITE_BEGIN("field cases");

TEST_CASE("one NaN gives its row or group a NaN scale, and an infinity an infinite one") {
  for (const std::string name : {"quantize.token", "quantize.group", "quantize.powers"}) {
    CAPTURE(name);
    const OpSpec& spec = named_spec(name);
    const std::int64_t place = 2 * scales_in_row(spec) - 1;
    for (const double value : {std::nan(""), -std::nan(""), HUGE_VAL, -HUGE_VAL}) {
      const HostTensor scale = quantized_with(spec, value).at(Role::scale);
      CHECK(places_not_finite(scale) == std::vector{place});
      CHECK(std::isnan(scale.get(place)) == std::isnan(value));
    }
  }
}

TEST_CASE("an amax_limit clips an infinity, but not a NaN") {
  const OpSpec& spec = named_spec("quantize.wide");
  CHECK(std::isnan(quantized_with(spec, std::nan("")).at(Role::scale).get(1)));
  const HostTensors clipped = quantized_with(spec, -HUGE_VAL);
  CHECK(places_not_finite(clipped.at(Role::scale)).empty());
  CHECK(clipped.at(Role::y).get(2 * spec.shape[1] - 1) == -57344);
}

TEST_CASE("a NaN's packed scale is the byte 0xFF") {
  const OpSpec& spec = named_spec("ue8m0.experts");
  HostTensors inputs{{Role::x, filled(spec.dtype, {1, 1, 384}, 1)}, {Role::row_counts, filled(DType::int32, {1}, 1)}};
  inputs[Role::x].set(40, std::nan(""));
  CHECK(run(spec, inputs).at(Role::scale).bytes == std::string("\x76\xff\x76\x76\x76\x76\0\0", 8));
}

// One row is spread over a cluster or a team where the op has such a kernel.
TEST_CASE("a NaN reaches the scale in every dynamic quantizer, from any place") {
  std::vector<OpSpec> specs = random_specs(on_real_gpu() ? 120 : kEmulatedRandomSpecs);
  specs.insert(specs.end(), named_specs().begin(), named_specs().end());
  for (const OpSpec& spec : specs) {
    // A pinned block may not fit on this GPU.
    if (!spec.quantizes_dynamically() || spec.launch.block_size != 0) continue;
    for (const int size : {1, 2}) {
      const Dims shape = tools::with_dynamic_sizes(spec.shape, size);
      HostTensors clean = tools::random_inputs(spec, shape, size);
      if (spec.has(Role::row_counts)) clean[Role::row_counts] = filled(DType::int32, {shape[0]}, 1 << 20);
      const std::int64_t count = clean.at(Role::x).count();
      for (const std::int64_t place : {std::int64_t{0}, count * 5 / 8, count - 1}) {
        INFO(spec.name, " on ", detail::to_string(shape), " at ", place);
        HostTensors inputs = clean;
        inputs[Role::x].set(place, std::nan(""));
        const HostTensors outputs = run(spec, inputs, {{Role::x, {.offset = place == 0 ? 1 : 0}}});
        CHECK(inaccuracy(spec, inputs, outputs) == "");
        CHECK_FALSE(places_not_finite(tools::plain_scales(spec, shape, outputs.at(Role::scale))).empty());
      }
    }
  }
}

TEST_SUITE_END();

}  // namespace fusejit::tests
