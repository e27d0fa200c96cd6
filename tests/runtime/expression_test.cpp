// Reading and typing expressions.
#include "runtime/spec/expression.hpp"

#include <doctest/doctest.h>

#include "runtime/planning/render.hpp"
#include "tests/support/messages.hpp"

namespace fusejit::tests {
namespace {

detail::OpSpec pointwise_of(std::string_view expression, std::string_view more = R"("dtype": "bf16")") {
  return detail::parse_op(
      fmt::format(R"({{"op": "pointwise", "shape": [-1, -1], "expression": "{}", {}}})", expression, more));
}

std::string source_of(const detail::OpSpec& spec) { return render_all(spec, detail::Target{90}).back().source; }

}  // namespace

TEST_CASE("an expression's type follows from its terms" * doctest::test_suite("runtime")) {
  const auto type_of = [](std::string_view dtype, std::string_view expression) {
    return detail::name_of(dtype_of(pointwise_of(expression, fmt::format(R"("dtype": "{}")", dtype)), detail::Role::y));
  };
  CHECK(type_of("bf16", "x") == "bf16");
  CHECK(type_of("bf16", "add(x, 1)") == "f32");
  CHECK(type_of("bf16", " t = add( x,1 ) ;\\r\\n f16(t);") == "f16");
  CHECK(type_of("bf16", "lt(x, inf)") == "bool");
  CHECK(type_of("f64", "mul(x, 0.1)") == "f64");
  CHECK(type_of("int8", "add(x, 1)") == "int32");
  CHECK(type_of("int8", "add(x, 3000000000)") == "int64");
  CHECK(type_of("int64", "add(x, 0.5)") == "f32");
  CHECK(type_of("int32", "div(x, x)") == "f32");
  CHECK(type_of("bool", "add(x, x)") == "int32");
  CHECK(type_of("bool", "bit_not(x)") == "bool");
}

TEST_CASE("neither the numbers nor the names of an expression reach its source" * doctest::test_suite("runtime")) {
  const detail::OpSpec spec = pointwise_of("gain = mul(x, 0.25); add(gain, -inf)");
  CHECK(source_of(spec) == source_of(pointwise_of("add(mul(x, 3), nan)")));
  CHECK(numbers_of(spec) == std::vector<std::uint64_t>{0x3e800000, 0xff800000});
}

TEST_CASE("a faulty expression is refused with its cause" * doctest::test_suite("runtime")) {
  const std::string with_operand = R"("dtype": "f32", "inputs": ["in1"])";
  const auto refusal = [](std::string_view expression, std::string_view more = R"("dtype": "f32")") {
    return message_of<ConfigError>([&] { return pointwise_of(expression, more); });
  };
  check_says(refusal(""), {"expression", "is required"});
  check_says(refusal("x + 1"), {"expression", "in place of \"+ 1\""});
  check_says(refusal("add(x, 1"), {"\")\" at its end"});
  check_says(refusal("add(x)"), {"add with 1 arguments; it takes 2"});
  check_says(refusal("cosh(x)"), {"\"cosh\", which is no function"});
  check_says(refusal("add(x, y)"), {"\"y\", which is no number"});
  check_says(refusal("add(x, in1)"), {"in1, which is not among the inputs"});
  check_says(refusal("x", with_operand), {"in1, which no expression reads"});
  check_says(refusal("add(x, in2)", R"("dtype": "f32", "inputs": ["in2"])"), {"without a gap"});
  check_says(refusal("in1", with_operand + R"(, "operand_dtypes": ["f32", "f32"])"), {"one for each of the 1"});
  check_says(refusal("in1", with_operand + R"(, "operand_dtypes": ["fp4_e2m1"])"), {"operand_dtypes", "fp4_e2m1"});
  check_says(refusal("bit_and(x, 1)"), {"it takes integers"});
  check_says(refusal("a = neg(x); abs(x)"), {"nothing uses"});
  check_says(refusal("x = 1; x"), {"should be a new name"});
  check_says(refusal("index(2)"), {"from 0 to 1"});
  check_says(refusal("at(in1, 0, x)", with_operand), {"no integer"});
  check_says(refusal("at(in1, in1, 0)", with_operand), {"table in1 without at"});
  check_says(refusal("amax(x)"), {"only \"after\" may"});
  std::string nested;
  while (nested.size() < 8000) nested += "neg(";
  check_says(refusal(nested), {"256 terms"});
  check_says(refusal(nested + nested), {"8192 bytes"});
}

TEST_CASE("a norm refuses an expression that its kernels cannot run" * doctest::test_suite("runtime")) {
  const auto refusal = [](std::string_view more, std::string_view op = "rms_norm") {
    return message_of<ConfigError>([&] {
      return detail::parse_op(fmt::format(R"({{"op": "{}", "dtype": "f16", "shape": [-1, 8, 64], {}}})", op, more));
    });
  };
  check_says(refusal(R"j("before": "lt(x, 0)")j"), {"before", "gives bool"});
  check_says(refusal(R"j("after": "index(0)")j"), {"only \"expression\" may"});
  check_says(refusal(R"j("after": "div(v, amax(v))")j"), {"name the row's scale"});
  check_says(refusal(R"j("after": "scale = mul(amax(v), v); v")j"), {"scale from a tensor"});
  check_says(refusal(R"j("after": "scale = amax(neg(v)); div(v, scale)")j"), {"beside amax's argument"});
  check_says(refusal(R"j("after": "scale = amax(v); v", "axis": 1)j"), {"the last axis alone"});
  check_says(refusal(R"j("after": "in1", "inputs": ["in1"], "operand_kinds": ["per_row"], "groups": 2)j", "group_norm"),
             {"per_row needs an op over the last axes"});
}

}  // namespace fusejit::tests
