#include <cmath>

#include "tests/kernels/coverage.hpp"

namespace fusejit::tests {
namespace {

// A decoder's products, whose weights take every block through several groups and rounds of its ring.
std::vector<OpSpec> model_products() {
  std::vector<OpSpec> specs;
  for (const char* members : {
           R"("shape": [-1, 4096], "out_features": 4096, "out_features2": 1024, "out_features3": 1024,
              "norm_kind": "rms", "inputs": ["norm_weight"], "round_before_weight": true, "constant_weights": true)",
           R"("shape": [-1, 2048], "out_features": 8192, "out_features2": 8192, "gated": true, "activation": "silu",
              "norm_kind": "rms", "inputs": ["norm_weight", "residual"], "outputs": ["residual_out"])",
           R"("shape": [-1, 14336], "out_features": 2100, "inputs": ["y_residual"])",
           R"("shape": [-1, 384], "out_features": 9000, "inputs": ["bias", "y_residual"])",
           R"("shape": [-1, 1000], "out_features": 8200, "out_features2": 8200, "transposed": true, "gated": true,
              "activation": "gelu", "inputs": ["bias2", "y_residual"])",
           R"("shape": [-1, 576], "out_features": 49153, "y_dtype": "f32")",
           R"("shape": [-1, 2880], "out_features": 5760, "transposed": true, "gated": true, "inputs": ["bias"])",
           R"("shape": [-1, 6144], "out_features": 4500, "weight_dtype": "fp4_e2m1", "weight_group_size": 32,
              "weight_scale_dtype": "fp8_e8m0", "norm_kind": "rms", "inputs": ["weight_scale"])",
       }) {
    specs.push_back(parse_op(fmt::format(R"({{"op": "linear", "dtype": "bf16", {}}})", members)));
  }
  return specs;
}

HostTensors rows_of(const OpSpec& spec, HostTensors tensors, std::int64_t first, std::int64_t count) {
  for (const Role role : spec.tensors.among(detail::kFullSize | detail::RoleSet{Role::y_residual})) {
    if (!tensors.contains(role)) continue;
    const HostTensor& all = tensors[role];
    tensors[role] = slice_rows(all, all.shape[0], first, count, {count, all.shape[1]});
  }
  return tensors;
}

}  // namespace

TEST_SUITE_BEGIN("linear");

TEST_CASE("linear passes the trials") {
  std::vector<OpSpec> specs = named_specs_of(OpKind::linear);
  std::erase_if(specs, [](const OpSpec& spec) { return spec.num_experts != 0 || spec.name.starts_with("large."); });
  if (on_real_gpu()) std::ranges::copy(model_products(), std::back_inserter(specs));
  check_covered(try_all(specs, false), {"stream_weights"}, {"any alignment", "aligned", "reread", "groups"});
}

TEST_CASE("random mixes of linear's options pass the trials" * doctest::skip(!on_real_gpu())) {
  try_all(random_specs_of(OpKind::linear, 40), false);
}

TEST_CASE("a row of linear has the same bits alone and among 16") {
  for (const OpSpec& spec : on_real_gpu() ? model_products() : std::vector{named_spec("linear.clamped")}) {
    const HostTensors inputs = tools::random_inputs(spec, {16, spec.width()}, 1);
    const HostTensors together = run(spec, inputs);
    for (const auto& [first, count] : {std::pair{0, 1}, {7, 1}, {8, 1}, {15, 1}, {3, 2}, {5, 8}, {2, 9}}) {
      CHECK((run(spec, rows_of(spec, inputs, first, count)) == rows_of(spec, together, first, count)));
    }
  }
}

TEST_CASE("a value that is not finite reaches only its own row or output") {
  const OpSpec& spec = named_spec("linear.clamped");
  HostTensors inputs = tools::random_inputs(spec, {3, spec.width()}, 1);
  inputs.at(Role::x).set(spec.width() + 5, NAN);
  inputs.at(Role::weight).set(10 * spec.width() - 1, NAN);
  const HostTensors outputs = run(spec, inputs);
  CHECK(inaccuracy(spec, inputs, outputs) == "");
  CHECK(std::ranges::count_if(values_of(outputs.at(Role::y)), [](double y) { return std::isnan(y); }) == 211 + 2);
}

TEST_SUITE_END();

}  // namespace fusejit::tests
