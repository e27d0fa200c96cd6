#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>

#include "runtime/api/state.hpp"
#include "runtime/planning/plan.hpp"
#include "tests/kernels/coverage.hpp"
#include "tests/support/cards.hpp"
#include "tests/support/made_up_operands.hpp"
#include "tools/ops/family.hpp"
#include "tools/trials/trials.hpp"

namespace fusejit::tests {
namespace {

using tools::sample_specs;

std::vector<OpSpec> named_specs_where(bool grouped_or_strided) {
  std::vector<OpSpec> specs = named_specs();
  std::erase_if(specs, [&](const OpSpec& spec) {
    if (spec.kind >= OpKind::linear || spec.experts_per_token != 0) return true;  // these have suites of their own
    return (spec.name.starts_with("gn.") || spec.name.starts_with("l2.") || spec.name.starts_with("axis.")) !=
           grouped_or_strided;
  });
  return specs;
}

void check_rows_covered(const Paths& paths, bool clusters) {
  check_covered(paths, {"elementwise trailing", "row trailing"}, {"any alignment", "aligned"});
  check_covered(paths, {"row trailing"}, {"few rows", "in pairs"});
  check_covered(paths, {"elementwise trailing", "row trailing", "staged_rows trailing"}, {"ahead"});
  check_covered(paths, {"heads trailing"}, {"any alignment", "aligned", "few rows"});
  check_covered(paths, {"staged_rows trailing"}, {"any alignment"});
  check_covered(paths, {"wide_row trailing"}, {"any alignment", "aligned", "cooperative"});
  if (clusters) check_covered(paths, {"wide_row trailing", "row trailing"}, {"cluster"});
}

void check_groups_covered(const Paths& paths, bool clusters, bool many_sms) {
  const std::vector<std::string> grouped{"wide_row channels_first", "wide_row channels_last", "columns channels_last"};
  check_covered(paths, grouped, {"any alignment", "aligned", "cooperative", "reread"});
  check_covered(paths, {"wide_row channels_first", "columns channels_last"}, {"laps"});
  check_covered(paths, {"columns channels_first"}, {"any alignment", "aligned", "cooperative", "folded"});
  check_covered(paths, {"short_groups short_lines", "strips channels_first"}, {"aligned"});
  check_covered(paths, {"staged_rows trailing"}, {"small samples"});
  check_covered(paths, {"columns channels_last"}, {"resident", "abreast", "folded, any alignment", "folded, aligned"});
  if (many_sms) check_covered(paths, grouped, {"two launches"});
  if (many_sms) check_covered(paths, {"columns channels_last"}, {"resident in two launches"});
  if (clusters) check_covered(paths, {"wide_row channels_first", "columns channels_last"}, {"cluster"});
}

void check_sample_covered(const Paths& paths, bool clusters) {
  check_covered(paths,
                {"elementwise trailing", "row trailing", "wide_row trailing", "wide_row channels_first",
                 "wide_row channels_last", "columns channels_first"},
                {"any alignment", "aligned"});
  check_covered(paths, {"short_groups short_lines", "strips channels_first"}, {"aligned"});
  check_covered(paths, {"columns channels_last"}, {"any alignment", "resident", "abreast", "folded"});
  check_covered(paths, {"staged_rows trailing"}, {"any alignment", "small samples"});
  check_covered(paths, {"wide_row trailing"}, {"cooperative"});
  check_covered(paths, {"stream_weights", "stream_keys"}, {"any alignment", "aligned"});
  check_covered(paths, {"columns channels_first"}, {"two launches", "folded"});
  if (clusters) check_covered(paths, {"row trailing", "wide_row trailing", "columns channels_last"}, {"cluster"});
}

// The paths that the trials' shapes would take on another GPU. Nothing is launched.
Paths planned_paths(const OpSpec& spec, bool past_shared_memory, detail::Target target, const detail::Capacity& gpu) {
  const auto op = plan_of(spec, target).bind(gpu);
  Dice dice = tools::dice_for(spec);
  Paths paths;
  for (const Dims& shape : tools::trial_shapes(*op, past_shared_memory, dice)) {
    for (const std::size_t offset : {0, 1}) {
      detail::Binding binding = op->bind(MadeUpOperands(*op, shape, offset).list);
      if (binding.geometry.blocks != 0) paths.merge(tools::tools_of(spec.kind).course_of(*op, binding).paths);
    }
  }
  return paths;
}

Paths paths_on_h100(const std::vector<OpSpec>& specs, bool past_shared_memory) {
  Paths paths;
  for (const OpSpec& spec : specs) paths.merge(planned_paths(spec, past_shared_memory, {90}, kH100));
  return paths;
}

}  // namespace

TEST_CASE("every schedule over trailing axes passes the trials" * doctest::test_suite("rows")) {
  const Paths paths = try_all(named_specs_where(false), true);
  check_rows_covered(paths, has_clusters());
  if (!on_real_gpu()) check_covered(paths, {"wide_row trailing"}, {"laps"});  // a real one has them in its partitions
}

TEST_CASE("every schedule over groups and strided axes passes the trials" * doctest::test_suite("groups")) {
  check_groups_covered(try_all(named_specs_where(true), true), has_clusters(), on_real_gpu());
}

TEST_CASE("a launch that would fold its pixels runs unfolded if it brings no scratch memory" *
          doctest::test_suite("groups")) {
  const OpSpec& spec = named_spec("gn.last.odd");
  const Op op = make_op(spec);
  const detail::BoundOp& bound = detail::bound_of(op);
  const int pixels = std::max(2048, 128 * bound.capacity.sms);  // enough for folding to pay
  const HostTensors inputs = tools::random_inputs(spec, {2, pixels, 33}, 1);
  const Operands operands(spec, op, inputs);
  detail::OperandList list = operands.list();
  REQUIRE(bound.bind(list).as<kernels::Arguments>().team.folded_lines == 8);

  list.scratch = {};
  CHECK(bound.bind(list).as<kernels::Arguments>().team.folded_lines == 1);
  launch(op, list);
  CHECK(inaccuracy(spec, inputs, operands.download_outputs()) == "");
}

TEST_CASE("a sample of every schedule passes the trials" * doctest::test_suite("sample") * doctest::skip()) {
  check_sample_covered(try_all(sample_specs(), false), has_clusters());
}

// So that a change to the planner which leaves a path untried on a GPU fails without one.
TEST_CASE("the trials' shapes reach every path on an H100" * doctest::test_suite("rows")) {
  SUBCASE("rows") { check_rows_covered(paths_on_h100(named_specs_where(false), true), true); }
  SUBCASE("groups") { check_groups_covered(paths_on_h100(named_specs_where(true), true), true, true); }
  SUBCASE("sample") { check_sample_covered(paths_on_h100(sample_specs(), false), true); }
}

TEST_CASE("every activation agrees with the reference, far into both tails" * doctest::test_suite("rows")) {
  std::vector<double> x{0, -0.0, 1e-30, -1e-30, 1e18, -1e18};
  for (int step = -1000; step <= 1000; ++step) x.push_back(step * std::abs(step) * 2e-4);
  const HostTensors inputs{{Role::x, tensor_of_values(DType::f32, {std::ssize(x)}, x)}};
  for (const OpSpec& spec : activation_specs()) {
    CHECK_MESSAGE(inaccuracy(spec, inputs, run(spec, inputs)) == "", spec.name);
  }
}

TEST_CASE("gelu keeps the digits of its negative tail, which fp8 resolves" * doctest::test_suite("rows")) {
  const std::vector<OpSpec> specs = activation_specs();
  const OpSpec& spec = *std::ranges::find(specs, Activation::gelu, &OpSpec::activation);
  const HostTensors inputs{{Role::x, tensor_of_values(DType::f32, {6}, {-2.5, -3.75, -4.5, -5.25, -5.875, -6.5})}};
  const std::vector<double> got = values_of(run(spec, inputs).at(Role::y));
  const std::vector<double> wanted = values_of(tools::compute_reference(spec, inputs).at(Role::y));
  for (std::size_t i = 0; i < got.size(); ++i) CHECK(std::abs(got[i] / wanted[i] - 1) < 2e-4);
}

TEST_CASE("random mixes of options pass the trials" * doctest::test_suite("random")) {
  const std::vector<OpSpec> specs = random_specs(on_real_gpu() ? 450 : kEmulatedRandomSpecs);
  for (const OpKind kind : detail::values_of<OpKind>()) {
    SUBCASE(std::string(detail::name_of(kind)).c_str()) { try_all(those_of(kind, specs), false); }
  }
}

TEST_CASE("a GPU without clusters passes the trials" * doctest::test_suite("random") * doctest::skip(on_real_gpu())) {
  const detail::ContextScope turing(primary_context(1));
  OpSpec just_past_a_block = named_spec("gn.last.2");
  just_past_a_block.shape = {1, 3000, 6};
  const auto paths = try_all({named_spec("ln.wide"), named_spec("gn.first.add"), named_spec("gn.last.2"),
                              named_spec("gn.last.wide"), just_past_a_block},
                             true);
  check_covered(paths, {"wide_row channels_first", "wide_row channels_last", "columns channels_last"},
                {"two launches"});
  check_covered(paths, {"columns channels_last"}, {"resident in two launches"});
  check_covered(paths, {"wide_row trailing"}, {"reread"});
  CHECK(std::ranges::none_of(paths, [](const std::string& path) { return path.ends_with("cluster"); }));
}

}  // namespace fusejit::tests
