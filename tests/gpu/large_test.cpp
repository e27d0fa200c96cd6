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

TEST_CASE("weights past 2^31 elements are right") {
  for (const auto& [width, transposed] : {std::pair{4096, false}, {4097, false}, {4096, true}}) {
    // The weight repeats a small one along its first axis, and ends with another.
    constexpr std::int64_t kRepeats = 32769;
    constexpr std::int64_t kPart = 16;
    const OpSpec part = validated(OpSpec{.kind = OpKind::linear,
                                         .dtype = DType::bf16,
                                         .shape = {3, transposed ? kPart : width},
                                         .out_features = transposed ? width : kPart,
                                         .transposed = transposed});
    OpSpec whole = part;
    (transposed ? whole.shape[1] : whole.out_features) *= kRepeats;
    const HostTensors inputs = random_inputs(part, part.shape, 1);
    const DeviceTensor weight(DType::bf16, {kPart * kRepeats, width});
    tile(weight, random_inputs(part, part.shape, 2).at(Role::weight));
    const std::string& last = inputs.at(Role::weight).bytes;
    weight.buffer().upload(weight.buffer().size() - last.size(), last);

    // Only the last part's values of x are not zero, and only its outputs are judged.
    const auto copy_ends = [](const HostTensor& from, HostTensor& to) {
      const std::int64_t count = std::min(from.shape[1], to.shape[1]);
      for (std::int64_t i = 0; i < 3 * count; ++i) {
        to.set((i / count + 1) * to.shape[1] - 1 - i % count,
               from.get((i / count + 1) * from.shape[1] - 1 - i % count));
      }
    };
    HostTensor padded(DType::bf16, whole.shape);
    copy_ends(inputs.at(Role::x), padded);
    const DeviceTensor x(DType::bf16, whole.shape);
    const DeviceTensor y(DType::bf16, {3, whole.out_features});
    x.upload(padded);
    make_op(whole).launch(LinearArgs{.x = x.view(), .weight = weight.view(), .y = y.view()});
    HostTensors outputs{{Role::y, {DType::bf16, {3, part.out_features}}}};
    copy_ends(y.download(), outputs[Role::y]);
    CHECK(inaccuracy(part, inputs, outputs) == "");
  }
}

TEST_CASE("caches past 2^31 elements are right") {
  constexpr std::int64_t kUnusedBlocks = 140000;
  const OpSpec spec = parse_op(
      R"({"op": "attention", "dtype": "bf16", "shape": [2, 1, 16, 128], "kv_heads": 8, "inputs": ["block_table"]})");
  HostTensors inputs = random_inputs(spec, spec.shape, 1, /*keys=*/400);
  const HostTensors wanted = run(spec, inputs);
  CHECK(inaccuracy(spec, inputs, wanted) == "");

  HostTensor& table = inputs.at(Role::block_table);
  for (std::int64_t i = 0; i < table.count(); ++i) table.set(i, table.get(i) + kUnusedBlocks);
  Dims shape = inputs.at(Role::k).shape;
  shape[0] += kUnusedBlocks;
  const std::array caches{DeviceTensor(spec.dtype, shape), DeviceTensor(spec.dtype, shape)};
  const Op op = make_op(spec);
  const Operands operands(spec, op, inputs);
  detail::OperandList list = operands.list();
  for (const DeviceTensor* cache = caches.data(); const Role role : {Role::k, Role::v}) {
    cache->buffer().upload(cache->buffer().size() - inputs.at(role).bytes.size(), inputs.at(role).bytes);
    list.add(role, cache++->view());
  }
  launch(op, list);
  CHECK((operands.download_outputs() == wanted));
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
