// Field cases whose sizes only a GPU can reach.
#include <doctest/doctest.h>

#include <cmath>

#include "runtime/spec/shapes.hpp"
#include "tests/kernels/harness.hpp"

namespace fusejit::tests {
namespace {

using tools::DeviceTensor;
using tools::random_inputs;

// Fills a large tensor with copies of a small one, by doubling.
void tile(const DeviceTensor& tensor, const HostTensor& pattern) {
  const tools::DeviceBuffer& buffer = tensor.buffer();
  buffer.upload(0, pattern.bytes);
  const auto start = reinterpret_cast<CUdeviceptr>(buffer.data());
  for (std::size_t done = pattern.bytes.size(); done < buffer.size(); done *= 2) {
    REQUIRE(tools::tool_driver().MemcpyDtoDAsync(start + done, start, std::min(done, buffer.size() - done), nullptr) ==
            CUDA_SUCCESS);
  }
  tools::synchronize();
}

// x is copies of a small tensor, but for a different last one. Both ends of y must be right.
void check_both_ends(const std::string& json, const Dims& shape, const Dims& part_shape, bool parts_independent) {
  const OpSpec spec = parse_op(json);
  const Op op = make_op(spec);
  const HostTensors first = random_inputs(spec, part_shape, 1);
  const HostTensors last = parts_independent ? random_inputs(spec, part_shape, 2) : first;
  const DeviceTensor x(spec.dtype, shape);
  const DeviceTensor y(spec.dtype, shape);
  const std::size_t part_bytes = first.at(Role::x).bytes.size();
  tile(x, first.at(Role::x));
  x.buffer().upload(x.buffer().size() - part_bytes, last.at(Role::x).bytes);
  const tools::DeviceBuffer scratch(op.scratch_bytes(shape));
  op.launch({.x = x.view(), .y = y.view(), .scratch = {scratch.data(), scratch.size()}});

  OpSpec part_spec = spec;
  part_spec.shape = part_shape;
  for (const auto& [inputs, offset] : {std::pair{&first, std::size_t{0}}, {&last, y.buffer().size() - part_bytes}}) {
    HostTensors outputs{{Role::y, {spec.dtype, part_shape}}};
    outputs[Role::y].bytes = y.buffer().download(offset, part_bytes);
    CHECK(inaccuracy(part_spec, *inputs, outputs) == "");
    if (parts_independent) CHECK((outputs == run(spec, *inputs)));
  }
}

}  // namespace

TEST_SUITE_BEGIN("large");

TEST_CASE("offsets past 2^31 elements are right") {
  check_both_ends(R"({"op": "layer_norm", "dtype": "f16", "shape": [-1, 4096]})", {1048577, 4096}, {1, 4096}, true);
  check_both_ends(R"({"op": "layer_norm", "dtype": "f16", "shape": [-1, 50001]})", {43000, 50001}, {1, 50001}, true);
  check_both_ends(R"({"op": "activation", "activation": "gelu_tanh", "dtype": "f16", "shape": [-1, -1]})",
                  {1048577, 4096}, {1, 4096}, true);
  check_both_ends(
      R"({"op": "group_norm", "dtype": "bf16", "shape": [-1, -1, -1, 128], "layout": "NHWC", "groups": 32})",
      {1, 4097, 4096, 128}, {1, 1, 4096, 128}, false);
  check_both_ends(R"({"op": "group_norm", "dtype": "bf16", "shape": [-1, 4, -1], "groups": 1})", {1, 4, 600000 * 1024},
                  {1, 4, 1024}, false);
  check_both_ends(R"({"op": "l2_norm", "dtype": "f16", "shape": [-1, 64, 1000], "axis": 1})", {34000, 64, 1000},
                  {1, 64, 1000}, false);
}

TEST_CASE("the widest row is right") {
  check_both_ends(R"({"op": "layer_norm", "dtype": "f32", "shape": [-1, 1073741824]})", {1, 1 << 30}, {1, 4096}, false);
}

TEST_CASE("more than 65,535 rows or samples are right") {
  for (const char* members :
       {R"("op": "layer_norm")", R"("op": "rms_norm")", R"("op": "l2_norm")", R"("op": "l2_norm", "axis": 1)",
        R"("op": "add", "inputs": ["input_bias"])", R"("op": "activation", "activation": "silu", "gated": true)",
        R"("op": "group_norm", "groups": 1)", R"("op": "group_norm", "groups": 2, "layout": "NLC")"}) {
    const OpSpec spec = parse_op(std::string(R"({"dtype": "f16", "shape": [65537, 1, 8], )") + members + "}");
    const HostTensors inputs = random_inputs(spec, spec.shape, 3);
    CHECK_MESSAGE(inaccuracy(spec, inputs, run(spec, inputs)) == "", std::string(members));
  }
}

TEST_CASE("rows get the same bits whole and in chunks") {
  const OpSpec& spec = named_spec("rms.add");
  const HostTensors inputs = random_inputs(spec, {4096, 4096}, 4);
  const HostTensors whole = run(spec, inputs);
  const Op op = make_op(spec);
  for (const std::int64_t chunk : {1, 255}) {
    const Operands operands(spec, op, inputs);
    for (std::int64_t first = 0; first < 4096; first += chunk) {
      LaunchArgs args = operands.args();
      for (Tensor* tensor : {&args.x, &args.residual, &args.y, &args.residual_out, &args.rstd}) {
        tensor->data =
            static_cast<const char*>(tensor->data) + first * detail::product(tensor->shape, 1) * size_of(tensor->dtype);
        tensor->shape[0] = std::min(chunk, 4096 - first);
      }
      op.launch(args);
    }
    CHECK((operands.download_outputs() == whole));
  }
}

TEST_CASE("many rows, each with its own mean, get the same bits on every run") {
  const OpSpec spec = parse_op(R"({"op": "layer_norm", "dtype": "f16", "shape": [70000, 1024], "outputs": ["mean"]})");
  HostTensors inputs = random_inputs(spec, spec.shape, 5);
  HostTensor& x = inputs.at(Role::x);
  for (std::int64_t i = 0; i < x.count(); ++i) {
    x.set(i, x.get(i) + static_cast<double>(i / 1024 % 23));  // NOLINT(bugprone-integer-division)
  }
  const HostTensors first = run(spec, inputs);
  CHECK(inaccuracy(spec, inputs, first) == "");
  for (int again = 0; again < 2; ++again) CHECK((run(spec, inputs) == first));
}

TEST_CASE("add and RMS norm of ones is one at the limits of registers and shared memory") {
  for (const int width : {3584, 16384, 131072}) {
    for (const char* quant : {"", R"("quant": {"dtype": "int8", "mode": "static"},)"}) {
      const OpSpec spec = parse_op(std::string(R"({"op": "rms_norm", "dtype": "bf16", "inputs": ["residual"], )") +
                                   quant + R"("shape": [3, )" + std::to_string(width) + "]}");
      const HostTensor ones = filled(DType::bf16, spec.shape, 1);
      const HostTensor y = run(spec, {{Role::x, ones}, {Role::residual, ones}}).at(Role::y);
      CHECK((y == filled(y.dtype, spec.shape, 1)));
    }
  }
}

TEST_SUITE_END();

}  // namespace fusejit::tests
