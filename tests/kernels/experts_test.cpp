// route, the experts of linear, and combining.
#include <cmath>

#include "tests/kernels/coverage.hpp"

namespace fusejit::tests {
namespace {

std::vector<OpSpec> named_specs_like(std::string_view prefix) {
  std::vector<OpSpec> specs = named_specs();
  std::erase_if(specs, [&](const OpSpec& spec) { return !spec.name.starts_with(prefix); });
  return specs;
}

// Those of Qwen3 30B-A3B, gpt-oss and Mixtral, with fewer or narrower experts.
std::vector<OpSpec> model_experts() {
  std::vector<OpSpec> specs;
  for (
      const char* members : {
          R"("shape": [-1, 2048], "num_experts": 20, "experts_per_token": 8, "out_features": 1536, "gated": true,
              "activation": "silu", "norm_kind": "rms", "inputs": ["norm_weight"], "round_before_weight": true)",
          R"("shape": [-1, 8, 768], "num_experts": 40, "out_features": 2048, "inputs": ["expert_weights", "y_residual"])",
          R"("shape": [-1, 1440], "num_experts": 6, "experts_per_token": 4, "out_features": 5760, "transposed": true,
              "inputs": ["bias"], "gated": true, "gate_layout": "interleaved", "gate_limit": 7, "up_offset": 1)",
          R"("shape": [-1, 4, 2880], "num_experts": 6, "out_features": 2880, "transposed": true,
              "inputs": ["expert_weights", "bias"])",
          R"("shape": [-1, 2, 1024], "num_experts": 3, "out_features": 30000, "inputs": ["expert_weights"],
              "expert_weights_dtype": "f32")",
      }) {
    specs.push_back(parse_op(fmt::format(R"({{"op": "linear", "dtype": "bf16", {}}})", members)));
  }
  return specs;
}

// One row, in which the experts that `logits` leaves out have `rest`.
HostTensors routed(const OpSpec& spec, double rest, const std::map<int, double>& logits) {
  HostTensors inputs = tools::random_inputs(spec, tools::with_dynamic_sizes(spec.shape, 1), 1);
  for (auto& [role, tensor] : inputs) tensor = filled(tensor.dtype, tensor.shape, role == Role::x ? rest : 0);
  for (const auto& [expert, logit] : logits) inputs.at(Role::x).set(expert, logit);
  return inputs;
}

// Both the kernel and the reference must make the choice. Returns the kernel's weights.
std::vector<double> check_choice(const OpSpec& spec, const HostTensors& inputs, const std::vector<double>& wanted) {
  const HostTensors outputs = run(spec, inputs);
  CHECK(values_of(outputs.at(Role::indices)) == wanted);
  CHECK(values_of(tools::compute_reference(spec, inputs).at(Role::indices)) == wanted);
  CHECK(inaccuracy(spec, inputs, outputs) == "");
  return values_of(outputs.at(Role::y));
}

}  // namespace

TEST_SUITE_BEGIN("experts");

TEST_CASE("route passes the trials") {
  check_covered(try_all(named_specs_of(OpKind::route), false), {"pick_experts"}, {"softmax", "sigmoid"});
}

TEST_CASE("linear with experts passes the trials") {
  std::vector<OpSpec> specs = named_specs_like("experts.");
  if (on_real_gpu()) std::ranges::copy(model_experts(), std::back_inserter(specs));
  const Paths paths = try_all(specs, false);
  check_covered(paths, {"stream_weights listing", "stream_weights summing"}, {"any alignment", "aligned"});
  check_covered(paths, {"stream_weights summing"}, {"reread"});
  if (on_real_gpu()) check_covered(paths, {"stream_weights summing"}, {"groups"});
}

TEST_CASE("combining passes the trials") {
  std::vector<OpSpec> specs = named_specs_like("combine.");
  specs.push_back(named_spec("combine.rms"));
  specs.back().shape[0] = on_real_gpu() ? 5000 : 150;  // past the variant for few rows
  if (on_real_gpu()) {
    specs.push_back(parse_op(R"({"op": "layer_norm", "dtype": "bf16", "shape": [-1, 3, 70000],
                                 "inputs": ["expert_weights", "sources"]})"));
  }
  check_covered(try_all(specs, false), {"row trailing", "elementwise trailing"}, {"any alignment", "aligned"});
}

TEST_CASE("route gives ties to the lower index") {
  const OpSpec& softmax = named_spec("route.softmax");
  CHECK(check_choice(softmax, routed(softmax, 1.5, {}), {0, 1, 2, 3, 4, 5, 6, 7}) == std::vector(8, 0.125));
  check_choice(softmax, routed(softmax, -3, {{99, 2}, {35, 2}, {67, 2}, {40, 0}, {8, -0.0}, {72, -0.0}}),
               {35, 67, 99, 8, 40, 72, 0, 1});

  // Groups of 20, of which 3 stay. The best expert's group does not, since its second best is poor.
  const OpSpec& groups = named_spec("route.groups");
  check_choice(groups, routed(groups, 0, {}), {0, 1, 2, 3, 4, 5});
  check_choice(groups,
               routed(groups, -9, {{3, 5}, {30, 1}, {39, 1}, {60, 1}, {79, 1}, {100, 1}, {101, 1}, {150, 1}, {151, 1}}),
               {30, 39, 60, 79, 100, 101});
}

TEST_CASE("route puts NaN first, and gives different experts in range whatever the logits") {
  const auto is_nan = [](double weight) { return std::isnan(weight); };
  const OpSpec& softmax = named_spec("route.softmax");
  const std::vector<double> lowest{0, 1, 2, 3, 4, 5, 6, 7};
  for (const double all : {double{NAN}, -double{NAN}, HUGE_VAL, -HUGE_VAL}) {
    CHECK(std::ranges::all_of(check_choice(softmax, routed(softmax, all, {}), lowest), is_nan));
  }
  check_choice(softmax, routed(softmax, 0, {{50, HUGE_VAL}, {98, -NAN}}), {98, 50, 0, 1, 2, 3, 4, 5});
  CHECK(check_choice(softmax, routed(softmax, -HUGE_VAL, {{99, 0}}), {99, 0, 1, 2, 3, 4, 5, 6}) ==
        std::vector<double>{1, 0, 0, 0, 0, 0, 0, 0});

  const OpSpec& groups = named_spec("route.groups");
  check_choice(groups, routed(groups, NAN, {}), {0, 1, 2, 3, 4, 5});
  check_choice(groups, routed(groups, 0, {{159, NAN}}), {159, 0, 1, 2, 3, 4});
}

TEST_CASE("the judge of route refuses another choice or order") {
  for (const OpSpec& spec : named_specs_of(OpKind::route)) {
    const HostTensors inputs = tools::random_inputs(spec, tools::with_dynamic_sizes(spec.shape, 1), 2);
    HostTensors outputs = tools::compute_reference(spec, inputs);
    const std::vector<double> chosen = values_of(outputs.at(Role::indices));
    outputs.at(Role::indices).set(0, chosen[1]);
    outputs.at(Role::indices).set(1, chosen[0]);
    CHECK_FALSE(tools::check_against_reference(spec, inputs, outputs).at(Role::indices).passed());
  }
}

TEST_CASE("linear takes one expert in every slot of every row, and no expert in any") {
  for (const OpSpec& spec : named_specs_like("experts.")) {
    HostTensors inputs = tools::random_inputs(spec, tools::with_dynamic_sizes(spec.shape, 16), 1);
    for (const std::int64_t expert : {std::int64_t{2}, spec.num_experts, std::int64_t{-1}}) {
      inputs.at(Role::experts) = filled(DType::int32, inputs.at(Role::experts).shape, static_cast<double>(expert));
      const HostTensors outputs = run(spec, inputs);
      CHECK_MESSAGE(inaccuracy(spec, inputs, outputs) == "", spec.name, " with ", expert);
      const HostTensor& y = outputs.at(Role::y);
      const HostTensor idle = spec.has(Role::y_residual) ? inputs.at(Role::y_residual) : HostTensor(y.dtype, y.shape);
      CHECK((values_of(y) == values_of(idle)) == (expert != 2));
    }
  }
}

TEST_CASE("a row of linear has the same bits whichever experts the other rows choose") {
  for (const OpSpec& spec : named_specs_like("experts.")) {
    HostTensors inputs = tools::random_inputs(spec, tools::with_dynamic_sizes(spec.shape, 9), 1);
    const auto first_row = [&] {
      const std::string bytes = run(spec, inputs).at(Role::y).bytes;
      return bytes.substr(0, bytes.size() / 9);
    };
    const std::string among_others = first_row();
    HostTensor& experts = inputs.at(Role::experts);
    for (std::int64_t i = spec.experts_per_token; i < experts.count(); ++i) experts.set(i, experts.get(0));
    CHECK((first_row() == among_others));
  }
}

TEST_SUITE_END();

}  // namespace fusejit::tests
