// Faults that similar libraries have shipped, each with the right answer. Those that need a real GPU's
// size or timing are in tests/gpu/.
#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "tests/kernels/harness.hpp"

namespace fusejit::tests {
namespace {

using tools::random_inputs;
using Values = std::vector<double>;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();

// `wanted` repeats to the tensor's length.
double distance(const HostTensor& got, const Values& wanted) {
  double largest = got.count() > 0 ? 0 : kInfinity;
  for (std::int64_t i = 0; i < got.count(); ++i) {
    const double error = std::abs(got.get(i) - wanted[i % wanted.size()]);
    largest = std::max(largest, std::isnan(error) ? kInfinity : error);
  }
  return largest;
}

HostTensors run_on(const char* name, const Dims& shape, const Values& x) {
  const OpSpec& spec = named_spec(name);
  return run(spec, {{Role::x, tensor_of_values(spec.dtype, shape, x)}});
}

Values codes_of(const char* name, const Values& x) { return values_of(run_on(name, {std::ssize(x)}, x).at(Role::y)); }

}  // namespace

TEST_SUITE_BEGIN("field cases");

TEST_CASE("a large mean cancels nothing") {
  CHECK(distance(run_on("ln.f32.4", {1, 4}, {50000, 50001, 50002, 50003}).at(Role::y),
                 {-1.3416, -0.4472, 0.4472, 1.3416}) < 1e-4);

  for (const auto& [name, shape] : {std::pair<const char*, Dims>{"ln.f32.4", {500, 4}},
                                    {"ln.f32.1000", {5, 1000}},
                                    {"ln.wide", {2, 8, 2500}},
                                    {"gn.first", {2, 6, 40000}},
                                    {"gn.last.2", {2, 30000, 6}}}) {
    const OpSpec& spec = named_spec(name);
    HostTensors inputs = random_inputs(spec, shape, 1);
    HostTensor& x = inputs.at(Role::x);
    for (std::int64_t i = 0; i < x.count(); ++i) x.set(i, x.get(i) + 10000);
    CHECK_MESSAGE(inaccuracy(spec, inputs, run(spec, inputs)) == "", spec.name);
  }
}

// A gate or a modulation multiplies the mean's error, so that needs far more room than the mean's own tolerance gives.
TEST_CASE("an outlier at the start of a short group costs its mean no accuracy") {
  constexpr std::int64_t kLength = 120;
  const OpSpec& spec = named_spec("gn.first");
  HostTensors inputs = random_inputs(spec, {200, 6, kLength / 3}, 1);
  HostTensor& x = inputs.at(Role::x);
  Values means(x.count() / kLength);
  for (std::int64_t i = 0; i < x.count(); ++i) {
    if (i % kLength == 0) x.set(i, 6);
    means[i / kLength] += x.get(i) / kLength;
  }
  for (const std::int64_t offset : {0, 3}) {  // misaligned groups have another schedule
    CHECK(distance(run(spec, inputs, {{Role::x, {.offset = offset}}}).at(Role::mean), means) < 2e-7);
  }
}

TEST_CASE("a group norm of a constant is its bias") {
  const HostTensor bias = filled(DType::f32, {6}, 0.25);
  for (const auto& [name, shape] :
       {std::pair<const char*, Dims>{"gn.first", {2, 6, 9001}}, {"gn.last.2", {2, 9001, 6}}}) {
    const HostTensors outputs =
        run(named_spec(name), {{Role::x, filled(DType::f32, shape, 50000.3)}, {Role::bias, bias}});
    CHECK(distance(outputs.at(Role::y), {0.25}) == 0);
    CHECK(distance(outputs.at(Role::variance), {0}) == 0);
  }
}

TEST_CASE("an outlier in the first place does not spoil the variance") {
  const OpSpec& spec = named_spec("ln.f32.1000");
  HostTensors inputs = random_inputs(spec, {3, 1000}, 2);
  for (const int row : {0, 1, 2}) inputs.at(Role::x).set(row * std::int64_t{1000}, 3000);
  CHECK(inaccuracy(spec, inputs, run(spec, inputs)) == "");
}

TEST_CASE("shifting any one tensor gives the same bits, and compiles nothing") {
  const OpSpec& spec = named_spec("ln.f16.1024");
  const HostTensors inputs = random_inputs(spec, {1, 4, 1024}, 3);
  const HostTensors aligned = run(spec, inputs);
  const auto compiles = op_counters().compiles;
  for (const Role role : spec.tensors) {
    CHECK_MESSAGE((run(spec, inputs, {{role, {.offset = 1}}}) == aligned), detail::name_of(role));
  }
  CHECK(op_counters().compiles == compiles);
}

TEST_CASE("add and RMS norm of ones is one, however wide") {
  for (const auto& [name, width] : {std::pair{"rms.token", 3584}, {"rms.wide_token", 131072}}) {
    const OpSpec& spec = named_spec(name);
    HostTensors inputs = random_inputs(spec, {2, width}, 0);
    for (const Role role : {Role::x, Role::residual}) inputs[role] = filled(inputs[role].dtype, {2, width}, 1);
    const HostTensors outputs = run(spec, inputs);
    CHECK(distance(outputs.at(Role::y_unquantized), {1}) < 1e-2);
    CHECK(distance(outputs.at(Role::y), {1 / outputs.at(Role::scale).get(0)}) < 1e-2);
  }
}

TEST_CASE("a slice of a QKV buffer is normalized in place, and the rest is untouched") {
  const OpSpec& spec = named_spec("rms.heads");
  const HostTensors inputs = random_inputs(spec, {3, 2, 128}, 4);
  const Op op = make_op(spec);
  const Operands operands(spec, op, inputs, {{Role::x, {.strides = {768, 128, 1}}}});
  LaunchArgs args = operands.args();
  args.y = args.x;
  op.launch(args);
  CHECK((operands.tensor(Role::x).download() == run(spec, inputs).at(Role::y)));
  const std::string nans(std::size_t{512} * 2, static_cast<char>(tools::DeviceBuffer::kPoison));
  for (const std::size_t gap : {256, 1024})
    CHECK(operands.tensor(Role::x).buffer().download(gap * 2, nans.size()) == nans);
}

TEST_CASE("spare lanes add nothing") {
  CHECK(distance(run_on("ln.f32.3", {1, 3}, {10, 11, 12}).at(Role::y), {-1.2247, 0, 1.2247}) < 1e-4);

  const HostTensors last = random_inputs(named_spec("gn.last.2"), {2, 7, 6}, 5);
  const auto transposed = [](const HostTensor& tensor) {
    HostTensor result(DType::f32, {2, 6, 7});
    for (int i = 0; i < 84; ++i) result.set(i / 42 * 42 + i % 6 * 7 + i % 42 / 6, tensor.get(i));
    return result;
  };
  const HostTensors first{{Role::x, transposed(last.at(Role::x))}, {Role::bias, last.at(Role::bias)}};
  CHECK(distance(transposed(run(named_spec("gn.last.2"), last).at(Role::y)),
                 values_of(run(named_spec("gn.first"), first).at(Role::y))) < 1e-5);
  const HostTensors x_only{{Role::x, last.at(Role::x)}};
  CHECK(inaccuracy(named_spec("gn.last.6"), x_only, run(named_spec("gn.last.6"), x_only)) == "");
}

TEST_CASE("each sample has its own statistics") {
  const OpSpec& spec = named_spec("gn.last.add");
  HostTensors inputs = random_inputs(spec, {3, 4, 4, 320}, 6);
  inputs[Role::residual] = filled(DType::f16, {3, 4, 4, 320}, 0);
  for (int i = 0; i < 3 * 5120; ++i) {
    const int sample = i / 5120;
    inputs[Role::x].set(i, 10 * sample + (i % 2 == 0 ? 1 : -1) * (sample + 1));
  }
  const HostTensors outputs = run(spec, inputs);
  for (int sample = 0; sample < 3; ++sample) {
    CHECK(distance(slice_rows(outputs.at(Role::mean), 3, sample, 1, {32}), {10.0 * sample}) < 1e-5);
    CHECK(distance(slice_rows(outputs.at(Role::variance), 3, sample, 1, {32}), {(sample + 1.0) * (sample + 1)}) < 1e-4);
  }
}

TEST_CASE("statistics over no elements are zero") {
  const HostTensors row = run_on("ln.f32.0", {3, 0}, {0});
  CHECK(values_of(row.at(Role::mean)) == Values{0, 0, 0});
  CHECK(values_of(row.at(Role::variance)) == Values{0, 0, 0});
  CHECK(distance(row.at(Role::rstd), {1 / std::sqrt(1e-5)}) < 1e-3);
  for (const auto& [name, shape] : {std::pair<const char*, Dims>{"gn.first", {2, 6, 0}}, {"gn.last.2", {2, 0, 6}}}) {
    const HostTensors group = run(named_spec(name), random_inputs(named_spec(name), shape, 0));
    CHECK(values_of(group.at(Role::mean)) == Values{0, 0, 0, 0});
    CHECK(values_of(group.at(Role::variance)) == Values{0, 0, 0, 0});
  }
}

TEST_CASE("a zero row gets zero codes and a finite positive scale") {
  for (const char* name : {"quantize.token", "quantize.group"}) {
    HostTensors inputs = random_inputs(named_spec(name), {3, 128}, 7);
    for (int i = 128; i < 256; ++i) inputs[Role::x].set(i, 0);
    const HostTensors outputs = run(named_spec(name), inputs);
    CHECK(distance(slice_rows(outputs.at(Role::y), 3, 1, 1, {128}), {0}) == 0);
    CHECK(outputs.at(Role::scale).get(outputs.at(Role::scale).count() / 2) * 127e10 == doctest::Approx(1));
  }
}

TEST_CASE("quantization saturates, and rounds as asked") {
  CHECK(codes_of("to_e4m3", {2048, 0.375, -kInfinity}) == Values{448, 0.375, -448});
  CHECK(codes_of("to_e5m2", {2048, 0.375, kInfinity}) == Values{2048, 0.375, 57344});
  CHECK(codes_of("to_int8", {127.7, 2.5, -3.5, -200, kNan}) == Values{127, 2, -4, -127, 0});
  CHECK(codes_of("to_int8_away", {127.7, 2.5, -3.5, 0.49999997, kNan}) == Values{127, 3, -4, 0, 0});
  CHECK(std::isnan(codes_of("to_e4m3", {kNan})[0]));
  CHECK(std::isnan(codes_of("to_e5m2", {kNan})[0]));
}

TEST_CASE("a static scale of any size gives the true codes") {
  const auto codes = [](const char* name, Values x, double unit, double scale) {
    const OpSpec& spec = named_spec(name);
    for (double& value : x) value *= unit;
    return values_of(run(spec, {{Role::x, tensor_of_values(spec.dtype, {std::ssize(x)}, x)},
                                {Role::static_scale, filled(DType::f32, {1}, scale)}})
                         .at(Role::y));
  };
  for (const double scale : {0x1p-149, 0x1p-132, -0x3p-130, 0x1p-126, 0x5p-100, 0x3p100}) {
    // 17 and 19 lie halfway between two codes.
    CHECK_MESSAGE((codes("by_scale", {448, -96, 3, 0, 17, 19}, scale, scale) == Values{448, -96, 3, 0, 16, 20}), scale);
  }
  for (const double scale : {0x1p126, 0x1.2p126, 0x1p127}) {
    CHECK_MESSAGE((codes("by_scale", {1.5, -1, 0.125, 0}, scale, scale) == Values{1.5, -1, 0.125, 0}), scale);
  }
  CHECK(codes("by_scale", {1, -1e30, 0}, 1, 0x1p-140) == Values{448, -448, 0});
  CHECK(codes("silu.by_scale", {1.75, 1, 0}, 0x1p127, 0x1p127) == Values{2, 1, 0});
  CHECK(codes("silu.by_scale", {200, -64, 0}, 0x1p-130, 0x1p-130) == Values{100, -32, 0});  // silu halves these
}

TEST_CASE("a dynamic scale holds the largest finite values") {
  for (const char* name : {"quantize.token", "quantize.group"}) {
    const HostTensors outputs = run_on(name, {1, 128}, {0x7fp121, -0x40p121, 0x3p121, 0});
    CHECK(distance(outputs.at(Role::y), {127, -64, 3, 0}) == 0);
  }
}

TEST_CASE("a plain quantizer's codes are exact, although its inputs often fall halfway") {
  const OpSpec& spec = named_spec("quantize.group");
  const HostTensors inputs = random_inputs(spec, {200, 128}, 8);
  const HostTensors outputs = run(spec, inputs);
  Values wanted = values_of(inputs.at(Role::x));
  for (std::int64_t i = 0; i < std::ssize(wanted); ++i) {
    wanted[i] = std::nearbyint(wanted[i] / outputs.at(Role::scale).get(i / 32));
  }
  CHECK(distance(outputs.at(Role::y), wanted) == 0);
}

TEST_CASE("later stages see the rounded sum") {
  const HostTensors outputs = run(named_spec("rms.add"), {{Role::x, filled(DType::bf16, {1, 4096}, 1)},
                                                          {Role::residual, filled(DType::bf16, {1, 4096}, 0x1p-8)},
                                                          {Role::weight, filled(DType::bf16, {4096}, 1)}});
  CHECK(distance(outputs.at(Role::residual_out), {1}) == 0);
  CHECK(distance(outputs.at(Role::rstd), {1}) < 1e-5);
}

TEST_CASE("a row's NaN stays in that row") {
  for (const auto& [name, width] : {std::pair{"ln.f32.3", 3}, {"l2.last", 100}, {"ln.f32.1000", 1000}}) {
    const OpSpec& spec = named_spec(name);
    HostTensors inputs = random_inputs(spec, {3, width}, 9);
    const HostTensor clean = run(spec, inputs).at(Role::y);
    inputs[Role::x].set(width, kNan);
    const HostTensor y = run(spec, inputs, {{Role::x, {.offset = 1}}}).at(Role::y);
    for (const int row : {0, 2}) CHECK((slice_rows(y, 3, row, 1, {width}) == slice_rows(clean, 3, row, 1, {width})));
    CHECK(std::ranges::all_of(values_of(slice_rows(y, 3, 1, 1, {width})), [](double v) { return std::isnan(v); }));
  }
}

TEST_CASE("a captured launch works on the input as it is at replay") {
  for (const auto& [name, shape] :
       {std::pair<const char*, Dims>{"rms.add", {3, 4096}}, {"ln.wide", {1, 8, 2500}}, {"gn.first", {1, 6, 300000}}}) {
    const OpSpec& spec = named_spec(name);
    const Op op = make_op(spec);
    HostTensors inputs = random_inputs(spec, shape, 10);
    const Operands operands(spec, op, inputs);
    const auto stream = tools::make_stream();
    const auto graph = tools::capture(stream.get(), [&] { op.launch(operands.args(), stream.get()); });
    CHECK(std::isnan(operands.tensor(Role::y).download().get(0)));
    for (const int seed : {11, 12}) {
      inputs[Role::x] = tools::random_tensor(spec.dtype, shape, seed);
      operands.tensor(Role::x).upload(inputs[Role::x]);
      REQUIRE(tools::tool_driver().GraphLaunch(graph.get(), stream.get()) == CUDA_SUCCESS);
      CHECK(inaccuracy(spec, inputs, operands.download_outputs()) == "");
    }
  }
}

TEST_CASE("a launch's scalars replace the spec's, and compile nothing") {
  const auto check_override = [](const char* name, const Dims& shape, const auto& in_spec, const auto& in_launch) {
    OpSpec changed = named_spec(name);
    in_spec(changed);
    const HostTensors inputs = random_inputs(changed, shape, 13);
    const Op op = make_op(named_spec(name));
    const auto compiles = op_counters().compiles;
    const Operands operands(changed, op, inputs);
    LaunchArgs args = operands.args();
    in_launch(args);
    op.launch(args);
    CHECK(inaccuracy(changed, inputs, operands.download_outputs()) == "");
    CHECK((run(changed, inputs) == operands.download_outputs()));
    CHECK(op_counters().compiles == compiles);
  };
  const auto norm_scalars = [](auto& into) {
    into.eps = 0.5;
    into.residual_alpha = -2;
    into.weight_offset = 3;
  };
  check_override("ln.f16.1024", {1, 2, 1024}, norm_scalars, norm_scalars);
  const auto quant_scalars = [](auto& into) {
    into.multiplier = 50;
    into.min = -20;
    into.max = 30;
  };
  check_override("to_int8", {999}, [&](OpSpec& spec) { quant_scalars(spec.quant.value()); }, quant_scalars);
  const NamedScalar cap{"cap", 0.5};
  check_override(
      "softcap", {3, 50}, [](OpSpec& spec) { spec.epilogue.value().scalars["cap"] = 0.5; },
      [&](LaunchArgs& args) { args.scalars = {&cap, 1}; });
}

TEST_CASE("modulations broadcast over any of the leading axes") {
  const OpSpec& spec = named_spec("adaln");
  HostTensors inputs = random_inputs(spec, {3, 5, 96}, 14);
  inputs[Role::x_gate] = tools::random_tensor(DType::bf16, {1, 1, 96}, 15);
  inputs[Role::mod_scale] = tools::random_tensor(DType::bf16, {1, 5, 96}, 16);
  CHECK(inaccuracy(spec, inputs, run(spec, inputs)) == "");
  inputs[Role::mod_shift] = tools::random_tensor(DType::bf16, {3, 5, 96}, 17);
  CHECK(inaccuracy(spec, inputs, run(spec, inputs)) == "");
}

TEST_CASE("three leading axes that cannot be merged each keep their stride") {
  OpSpec spec = named_spec("adaln");
  spec.shape = {3, 2, 5, 96};
  HostTensors inputs = random_inputs(spec, spec.shape, 18);
  inputs[Role::mod_scale] = tools::random_tensor(DType::bf16, {3, 1, 5, 96}, 19);
  inputs[Role::mod_shift] = tools::random_tensor(DType::bf16, {1, 2, 1, 96}, 20);
  CHECK(inaccuracy(spec, inputs, run(spec, inputs)) == "");
}

TEST_CASE("a row whose largest product has few bits still has few codes off") {
  const OpSpec& spec = named_spec("rms.spread");
  HostTensors inputs = random_inputs(spec, {8, spec.shape[1]}, 0);
  inputs[Role::weight].set(0, 4);
  for (std::int64_t row = 0; row < 8; ++row) {
    inputs[Role::x].set(row * spec.shape[1], 7);
    inputs[Role::residual].set(row * spec.shape[1], 0);
  }
  CHECK(inaccuracy(spec, inputs, run(spec, inputs)) == "");
}

TEST_SUITE_END();

}  // namespace fusejit::tests
