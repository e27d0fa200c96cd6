// The op pointwise, and the expressions around a norm.
#include <fmt/ranges.h>

#include <cmath>

#include "tests/kernels/coverage.hpp"

namespace fusejit::tests {
namespace {

void check_values(const HostTensor& got, const std::vector<double>& wanted) {
  CHECK(fmt::format("{}", fmt::join(values_of(got), " ")) == fmt::format("{}", fmt::join(wanted, " ")));
}

}  // namespace

TEST_CASE("pointwise passes the trials" * doctest::test_suite("expressions")) {
  std::vector<OpSpec> specs = named_specs_of(OpKind::pointwise);
  if (on_real_gpu()) std::ranges::copy(random_specs_of(OpKind::pointwise, 300), std::back_inserter(specs));
  check_covered(try_all(specs, false), {"map"}, {"aligned", "by packs", "by elements"});
}

TEST_CASE("a transposed input gives the bits of a packed one" * doctest::test_suite("expressions")) {
  const OpSpec& spec = named_spec("map.snake");
  for (const Dims& shape : {Dims{2, 48, 64}, Dims{3, 37, 21}, Dims{2, 3, 40}, Dims{3, 32, 49}}) {
    const HostTensors inputs = tools::random_inputs(spec, shape, 1);
    const Placements transposed{{Role::x, {.strides = {shape[1] * shape[2], 1, shape[1]}}}};
    const Op op = make_op(spec);
    const Operands operands(spec, op, inputs, transposed);
    detail::Binding binding = detail::bound_of(op).bind(operands.list());
    CHECK(tools::tools_of(spec.kind).course_of(detail::bound_of(op), binding).paths.contains("map in tiles"));
    CHECK(run(spec, inputs, transposed) == run(spec, inputs));
  }
}

TEST_CASE("packs may span short rows, and be stored again along a broadcast" * doctest::test_suite("expressions")) {
  const OpSpec& spec = named_spec("map.upsampling");
  for (const Dims& shape : {Dims{3, 2, 2, 16}, Dims{5, 2, 12, 2}, Dims{3, 3, 7, 3}, Dims{2, 20, 2, 8}}) {
    for (const Dims& own : {Dims{shape[0], 1, 1, shape[3]}, Dims{shape[0], 1, shape[2], 1}, Dims{1, 1, 1, 1}}) {
      HostTensors inputs = tools::random_inputs(spec, shape, 1);
      inputs[Role::in1] = tools::random_inputs(spec, own, 2).at(Role::x);
      CHECK(inaccuracy(spec, inputs, run(spec, inputs)) == "");
    }
  }
}

TEST_CASE("a cast to an integer rounds to even, saturates, and takes NaN for 0" * doctest::test_suite("expressions")) {
  const std::vector<double> values{0.5, 1.5, -2.5, 126.6, 300, -300, HUGE_VAL, -HUGE_VAL, std::nan("")};
  const HostTensors outputs = run(named_spec("map.int8"), {{Role::x, tensor_of_values(DType::f32, {9}, values)}});
  check_values(outputs.at(Role::y), {0, 2, -2, 127, 127, -128, 127, -128, 0});
}

TEST_CASE("every fp8 code is read as its value" * doctest::test_suite("expressions")) {
  HostTensors inputs{{Role::x, {DType::fp8_e4m3, {256}}}, {Role::in1, {DType::fp8_e5m2, {256}}}};
  for (int code = 0; code < 256; ++code) inputs[Role::x].bytes[code] = static_cast<char>(code);
  CHECK(inaccuracy(named_spec("map.fp8"), inputs, run(named_spec("map.fp8"), inputs)) == "");
  std::swap(inputs[Role::x].bytes, inputs[Role::in1].bytes);
  CHECK(inaccuracy(named_spec("map.fp8"), inputs, run(named_spec("map.fp8"), inputs)) == "");
}

TEST_CASE("an index outside its table gives the fill" * doctest::test_suite("expressions")) {
  const HostTensors inputs{{Role::x, filled(DType::bf16, {5, 1}, 10)},
                           {Role::in1, tensor_of_values(DType::bf16, {3, 1, 1}, {1, 2, 3})},
                           {Role::in2, tensor_of_values(DType::int64, {5, 1}, {2, -1, 3, 0x1p32, 0})}};
  check_values(run(named_spec("map.embedding"), inputs).at(Role::y), {13, 17, 17, 17, 11});
}

TEST_CASE("a NaN in a row reaches its amax" * doctest::test_suite("expressions")) {
  const OpSpec& spec = named_spec("code.int8");
  HostTensors inputs = tools::random_inputs(spec, {3, spec.width()}, 2);
  inputs.at(Role::in1).set(spec.width() + 5, std::nan(""));
  const std::vector<double> scales = values_of(run(spec, inputs).at(Role::scale));
  CHECK((scales[0] > 0 && std::isnan(scales[1]) && scales[2] > 0));
}

}  // namespace fusejit::tests
