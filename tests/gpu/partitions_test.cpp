// Ops of the primary context, launched on parts of the GPU. FUSEJIT_TEST_SMS makes the driver's support a condition
// of the run, so that a machine without it reports these as skipped.
#include "tests/gpu/green_context.hpp"
#include "tests/kernels/harness.hpp"
#include "tests/support/messages.hpp"
#include "tools/reference/random_inputs.hpp"

namespace fusejit::tests {

TEST_CASE("large groups, wide rows and the ops of decode run in a green context: current, as a stream, and in a graph" *
          doctest::test_suite("partitions")) {
  const detail::ContextScope whole(primary_context(0));
  const int sms = detail::device_of(primary_context(0)).sms;
  std::vector<CUcontext> parts{make_green_context(4, true), make_green_context(16, true)};
  for (const int wanted : {16, 64, 120}) {
    if (wanted <= sms) parts.push_back(make_green_context(wanted));
  }
  for (const char* entry :
       {R"({"op": "group_norm", "dtype": "bf16", "shape": [1, 128, 512, 512], "groups": 32})",
        R"({"op": "group_norm", "dtype": "f16", "shape": [2, 64, 64, 320], "groups": 32, "layout": "NHWC"})",
        R"({"op": "group_norm", "dtype": "f16", "shape": [1, 256, 256, 128], "groups": 32, "layout": "NHWC"})",
        R"({"op": "rms_norm", "dtype": "bf16", "shape": [64, 65536]})",
        R"({"op": "rms_norm", "dtype": "bf16", "shape": [1, 16384]})",
        R"({"op": "rms_norm", "dtype": "f32", "shape": [2, 1200000], "quant": {"dtype": "int8", "mode": "per_token"}})",
        R"({"op": "linear", "dtype": "bf16", "shape": [5, 3072], "out_features": 2000, "norm_kind": "rms"})",
        R"({"op": "attention", "dtype": "bf16", "shape": [1, 1, 4, 128], "kv_heads": 1, "inputs": ["lengths"]})",
        R"({"op": "attention", "dtype": "bf16", "shape": [2, 2, 8, 32], "kv_heads": 2, "inputs": ["block_table"]})",
        R"({"op": "sample", "dtype": "f32", "shape": [1, 151936], "inputs": ["uniform"], "top_p": 0.9})"}) {
    const OpSpec spec = parse_op(entry);
    const Op op = make_op(spec);
    const HostTensors inputs = tools::random_inputs(spec, spec.shape, 1, /*keys=*/9000);
    for (CUcontext part : parts) {
      REQUIRE(part != nullptr);
      const std::array operands{Operands(spec, op, inputs), Operands(spec, op, inputs), Operands(spec, op, inputs)};
      const detail::ContextScope inside(part);
      const auto stream = tools::make_stream();
      {
        const detail::ContextScope outside(primary_context(0));
        // The first launch there is the captured one.
        const auto graph = tools::capture(stream.get(), [&] { launch(op, operands[0].list(), stream.get()); });
        REQUIRE(tools::tool_driver().GraphLaunch(graph.get(), stream.get()) == CUDA_SUCCESS);
        launch(op, operands[1].list(), stream.get());
        tools::synchronize();
      }
      launch(op, operands[2].list());
      const HostTensors outputs = operands[0].download_outputs();
      CHECK_MESSAGE(inaccuracy(spec, inputs, outputs) == "", std::string(entry));
      for (const int i : {1, 2}) CHECK((operands[i].download_outputs() == outputs));
    }
  }
}

}  // namespace fusejit::tests
