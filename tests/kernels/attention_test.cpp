#include <cmath>

#include "runtime/api/state.hpp"
#include "tests/kernels/coverage.hpp"

namespace fusejit::tests {
namespace {

// Judges one launch, and returns its paths.
Paths try_launch(const OpSpec& spec, const HostTensors& inputs, bool brings_scratch = true) {
  const Op op = make_op(spec);
  const Operands operands(spec, op, inputs);
  detail::OperandList list = operands.list();
  if (!brings_scratch) list.scratch = {};
  launch(op, list);
  CHECK(inaccuracy(spec, inputs, operands.download_outputs()) == "");
  detail::Binding binding = detail::bound_of(op).bind(list);
  return tools::tools_of(spec.kind).course_of(detail::bound_of(op), binding).paths;
}

// Of a paged cache, for one sequence.
void spoil_key(HostTensors& inputs, Role cache, std::int64_t key) {
  HostTensor& values = inputs.at(cache);
  const std::int64_t page = values.shape[1];
  const std::int64_t place =
      static_cast<std::int64_t>(inputs.at(Role::block_table).get(key / page)) * page + key % page;
  const std::int64_t count = values.shape[2] * values.shape[3];
  for (std::int64_t i = 0; i < count; ++i) values.set(place * count + i, NAN);
}

}  // namespace

TEST_SUITE_BEGIN("attention");

TEST_CASE("attention passes the trials") {
  const Paths paths = try_all(named_specs_of(OpKind::attention), false);
  check_covered(paths, {"stream_keys"}, {"any alignment", "aligned", "many rows", "none"});
  if (has_clusters()) check_covered(paths, {"stream_keys"}, {"cluster"});
}

TEST_CASE("random mixes of attention's options pass the trials" * doctest::skip(!on_real_gpu())) {
  try_all(random_specs_of(OpKind::attention, 40), false);
}

TEST_CASE("a long cache with few heads takes two launches, and does without if there is no scratch memory") {
  // On the fake driver, a cluster has as many blocks as the first GPU has SMs.
  const detail::ContextScope scope(on_real_gpu() ? detail::current_context() : primary_context(1));
  const OpSpec& spec = named_spec("attention.static");
  const HostTensors inputs = tools::random_inputs(spec, {1, 1, 2, 10}, 1, on_real_gpu() ? 300000 : 13200);
  CHECK(try_launch(spec, inputs).contains("stream_keys launches"));
  if (on_real_gpu()) CHECK_FALSE(try_launch(spec, inputs, false).contains("stream_keys launches"));
}

TEST_CASE("models' heads agree with float64, in ragged caches of any length" * doctest::skip(!on_real_gpu())) {
  for (const char* members : {R"("shape": [-1, -1, 32, 128], "kv_heads": 8, "inputs": ["lengths", "block_table"])",
                              R"("shape": [-1, -1, 8, 256], "kv_heads": 1, "inputs": ["mask"], "softcap": 50)",
                              R"("shape": [-1, -1, 16, 64], "kv_heads": 2, "inputs": ["lengths", "sinks"],
                                 "outputs": ["lse"], "cache_dtype": "fp8_e4m3")"}) {
    const OpSpec spec = parse_op(fmt::format(R"({{"op": "attention", "dtype": "bf16", {}}})", members));
    for (const auto& [sequences, queries, keys] : {std::array{1, 1, 20000}, {1, 4, 9000}, {3, 16, 700}, {70, 1, 300}}) {
      HostTensors inputs = tools::random_inputs(spec, {sequences, queries, spec.shape[2], spec.width()}, keys, keys);
      for (int i = 0; spec.has(Role::lengths) && i < sequences; ++i) {
        inputs.at(Role::lengths).set(i, (keys - 77) >> i % 10);
      }
      tools::tools_of(spec.kind).poison_unread(spec, inputs);
      try_launch(spec, inputs);
    }
  }
}

TEST_CASE("NaN in a key that only a later query sees leaves the earlier queries' bits alone") {
  const OpSpec& spec = named_spec("attention.paged");
  HostTensors inputs = tools::random_inputs(spec, {1, 3, 6, 80}, 1, 21);
  const HostTensor clean = run(spec, inputs).at(Role::y);
  for (const Role cache : {Role::v, Role::k}) {
    spoil_key(inputs, cache, 20);
    const HostTensor y = run(spec, inputs).at(Role::y);
    CHECK((slice_rows(y, 3, 0, 2, {2, 6, 80}) == slice_rows(clean, 3, 0, 2, {2, 6, 80})));
    CHECK(std::ranges::all_of(values_of(slice_rows(y, 3, 2, 1, {6, 80})), [](double v) { return std::isnan(v); }));
  }
}

TEST_CASE("a sequence without keys gives zeros, and so does an empty cache") {
  for (const char* name : {"attention.paged", "attention.static"}) {
    const OpSpec& spec = named_spec(name);
    for (const std::int64_t keys : {0, 40}) {
      HostTensors inputs = tools::random_inputs(spec, {2, 2, 6, spec.width()}, 1, keys);
      inputs.at(Role::lengths) = filled(DType::int32, {2}, 0);
      tools::tools_of(spec.kind).poison_unread(spec, inputs);
      const HostTensors outputs = run(spec, inputs);
      CHECK(inaccuracy(spec, inputs, outputs) == "");
      CHECK((outputs.at(Role::y) == filled(spec.dtype, {2, 2, 6, spec.width()}, 0)));
    }
  }
}

TEST_CASE("a graph follows the lengths that it finds when it is replayed") {
  const OpSpec& spec = named_spec("attention.paged");
  const Op op = make_op(spec);
  HostTensors inputs = tools::random_inputs(spec, {1, 1, 6, 80}, 1, 130);
  const Operands operands(spec, op, inputs);
  const auto stream = tools::make_stream();
  const auto graph = tools::capture(stream.get(), [&] { launch(op, operands.list(), stream.get()); });
  for (const double length : {130, 1, 65}) {
    inputs.at(Role::lengths).set(0, length);
    operands.tensor(Role::lengths).upload(inputs.at(Role::lengths));
    REQUIRE(tools::tool_driver().GraphLaunch(graph.get(), stream.get()) == CUDA_SUCCESS);
    CHECK(inaccuracy(spec, inputs, operands.download_outputs()) == "");
  }
}

TEST_SUITE_END();

}  // namespace fusejit::tests
