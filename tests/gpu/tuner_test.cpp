#include "runtime/spec/entry_json.hpp"
#include "runtime/support/parallel.hpp"
#include "tests/kernels/harness.hpp"
#include "tests/support/messages.hpp"
#include "tools/tuner/search.hpp"

namespace fusejit::tests {

TEST_SUITE_BEGIN("tuner");

TEST_CASE("every candidate is right, and gives a row the same bits alone as in a batch") {
  constexpr std::int64_t kRows = 300;
  const detail::Target target = detail::device_of(primary_context(0)).target;
  for (const char* name : {"rms.add", "rms.group", "ln.f32.1000"}) {
    const OpSpec& spec = named_spec(name);
    const HostTensors inputs = tools::random_inputs(spec, tools::with_dynamic_sizes(spec.shape, kRows), 1);
    HostTensors first_row = inputs;
    for (const Role role : spec.tensors.among({Role::x, Role::residual})) {
      first_row[role] = slice_rows(inputs.at(role), kRows, 0, 1, tools::with_dynamic_sizes(spec.shape, 1));
    }
    const std::vector<detail::Choice> choices = tools::candidates_for(spec, target);
    detail::parallel_for(choices.size(), 0, [&](std::size_t i) {
      const detail::ContextScope scope(primary_context(0));
      const TempDir dir;
      detail::Tuning tuning;
      tuning.set(spec, target, choices[i]);
      const Op op = Runtime({.tuning = dir.write("t.json", tuning.text())}).create_from_json(to_entry(spec).dump());
      const auto outputs_for = [&](const HostTensors& tensors) {
        const Operands operands(spec, op, tensors);
        op.launch(operands.args());
        return operands.download_outputs();
      };
      const HostTensors outputs = outputs_for(inputs);
      CHECK_MESSAGE(outputs.at(Role::y).bytes.starts_with(outputs_for(first_row).at(Role::y).bytes), name,
                    to_string(choices[i]));
      CHECK_MESSAGE(inaccuracy(spec, inputs, outputs) == "", name, to_string(choices[i]));
    });
  }
}

TEST_CASE("tune writes a file with which the ops run right") {
  const TempDir dir;
  const std::string config =
      dir.write("d.json", config_with(R"({"name": "norm", "op": "layer_norm", "dtype": "f16", "shape": [-1, 96]},
{"name": "heads", "op": "qkv", "dtype": "bf16", "shape": [-1, 4, 64], "kv_heads": 2, "inputs": ["cos", "sin", "slots"], "outputs": ["k_cache"], "rope": {"style": "half"}},
{"name": "turn", "op": "add", "dtype": "bf16", "shape": [-1, 96], "inputs": ["cos", "sin"], "rope": {"style": "half", "dims": 24}})",
                                      R"("tuning": "t.json",)"));
  check_command({"tune", config, "--dynamic-size", "4096"}, 0, {"norm", "heads", "turn", "wrote"});
  check_command({"run", config}, 0, {"against float64"});
}

TEST_SUITE_END();

}  // namespace fusejit::tests
