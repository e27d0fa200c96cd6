// The kernels on GPUs and parts of GPUs that only the fake driver has.
#include <doctest/doctest.h>

#include "runtime/api/state.hpp"
#include "tests/emulator/fibers.hpp"
#include "tests/fakes/fake_cuda.hpp"
#include "tests/kernels/harness.hpp"
#include "tools/reference/random_inputs.hpp"

namespace fusejit::tests {
namespace {

// On the whole fake GPU, each of these takes a cluster or a cooperative launch.
std::vector<std::pair<const char*, Dims>> joined_launches() {
  return {{"rms.wide_token", {2, 131072}},   {"ln.widest", {2, 140001}},         {"swiglu.spread", {1, 57344}},
          {"rms.spread", {1, 16384}},        {"gn.first.add", {1, 8, 300, 320}}, {"gn.first.add", {1, 8, 96, 96}},
          {"gn.last.add", {1, 40, 40, 320}}, {"gn.last.wide", {1, 1200, 200}},   {"l2.long", {20000, 12}}};
}

// The op is the primary context's. Returns the number of launches that still joined blocks.
int run_in(const fake_cuda::Partition& partition, bool as_stream) {
  CUcontext part = fake_cuda::make_green_context(partition);
  int joined = 0;
  for (const auto& [name, shape] : joined_launches()) {
    const OpSpec& spec = named_spec(name);
    const Op op = make_op(spec);
    const HostTensors inputs = tools::random_inputs(spec, shape, 1);
    const Operands operands(spec, op, inputs);
    const detail::Geometry whole = detail::bound_of(op).bind(operands.list()).geometry;
    REQUIRE_MESSAGE((whole.cluster > 1 || whole.cooperative), spec.name);

    const detail::ContextScope inside(part);
    const auto stream = as_stream ? tools::make_stream() : tools::Owned<CUstream>(nullptr, nullptr);
    const detail::ContextScope current(as_stream ? primary_context(0) : part);
    op.launch(operands.args(), stream.get());
    CHECK(fake_cuda::last_launch().context == part);
    joined += fake_cuda::last_launch().cooperative || fake_cuda::last_launch().cluster > 1 ? 1 : 0;
    CHECK_MESSAGE(inaccuracy(spec, inputs, operands.download_outputs()) == "", spec.name);
  }
  return joined;
}

}  // namespace

TEST_SUITE_BEGIN("other gpus");

TEST_CASE("a grid follows the green context that is current, or that the stream belongs to") {
  const int refused = fake_cuda::refusal_count();
  for (const bool as_stream : {false, true}) CHECK(run_in({.sms = 2, .largest_cluster = 2}, as_stream) > 4);
  CHECK(fake_cuda::refusal_count() == refused);
}

TEST_CASE("a launch that proves too large falls back to lone blocks") {
  const int refused = fake_cuda::refusal_count();
  CHECK(run_in({.sms = 1, .largest_cluster = 1, .hides_limits = true}, false) == 0);
  CHECK(fake_cuda::refusal_count() - refused == std::ssize(joined_launches()));
}

TEST_CASE("a stream whose context the driver will not name gets lone blocks at once") {
  const int refused = fake_cuda::refusal_count();
  CHECK(run_in({.sms = 1, .largest_cluster = 1, .hides_streams = true}, true) == 0);
  CHECK(fake_cuda::refusal_count() == refused);
}

TEST_CASE("sm_100 moves 32 bytes at once, and only where they are aligned") {
  const detail::ContextScope blackwell(primary_context(fake_cuda::kSm100));
  int with_wide_accesses = 0;
  for (const OpSpec& spec : emulated_specs()) {
    const Op op = make_op(spec);
    const auto& masks = detail::bound_of(op).alignment_masks;
    if (std::ranges::max(masks) < 31) continue;
    const std::size_t before = emulator::wide_accesses();
    CHECK_MESSAGE(tools::run_trials(op, false).failures.empty(), spec.name);
    with_wide_accesses += emulator::wide_accesses() > before ? 1 : 0;

    // An address that suits every other GPU.
    const HostTensors inputs = tools::random_inputs(spec, tools::with_dynamic_sizes(spec.shape, 2), 1);
    for (const Role role : spec.tensors) {
      if (masks[detail::index_of(role)] < 31) continue;
      const auto offset = static_cast<std::int64_t>(16 / size_of(dtype_of(spec, role)));
      CHECK_MESSAGE(inaccuracy(spec, inputs, run(spec, inputs, {{role, {.offset = offset}}})) == "", spec.name);
    }
  }
  CHECK(with_wide_accesses >= 10);
}

TEST_CASE("codes are shared out among more warps where an SM has room for them") {
  const detail::ContextScope large(primary_context(fake_cuda::kSm100));
  const tools::TrialResults results = tools::run_trials(make_op(named_spec("large.mxfp4")), false);
  for (const std::string& failure : results.failures) FAIL_CHECK(failure);
  CHECK(fake_cuda::last_launch().threads > 512);
}

TEST_SUITE_END();

}  // namespace fusejit::tests
