// How ops behave among a real driver's streams, graphs, contexts and processes.
#include <fusejit/fusejit.hpp>
#include <thread>

#include "runtime/api/state.hpp"
#include "tests/kernels/harness.hpp"
#include "tests/support/messages.hpp"

namespace fusejit::tests {
namespace {

using tools::random_inputs;

// Lets the next kernel start at once, and only much later replaces its inputs.
constexpr const char* kLateProducer = R"(
__global__ void produce(char* a, const char* a_values, long long a_bytes, char* b, const char* b_values, long long b_bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
  for (int i = 0; i < 200; ++i) __nanosleep(1000);
  for (long long i = threadIdx.x; i < a_bytes; i += blockDim.x) a[i] = a_values[i];
  for (long long i = threadIdx.x; i < b_bytes; i += blockDim.x) b[i] = b_values[i];
})";

std::vector<std::pair<const char*, Dims>> one_of_each_team() {
  return {{"rms.add", {5, 4096}},
          {"ln.wide", {3, 8, 2500}},
          {"gn.first.add", {1, 8, 700, 800}},
          {"gn.last.add", {2, 64, 64, 320}},
          {"gn.last.add", {1, 300, 300, 320}},
          {"linear.qkv", {3, 6152}},
          {"attention.paged", {1, 1, 6, 80}},
          {"sample.rows", {5, 60001}}};
}

}  // namespace

TEST_SUITE_BEGIN("host");

TEST_CASE("a dependent launch reads nothing before its producer has finished") {
  Runtime runtime;
  runtime.add_template({.name = "produce", .source = kLateProducer});
  const Kernel produce = runtime.create(KernelSpec{.template_name = "produce"});
  const auto stream = tools::make_stream();
  for (const auto& [name, shape] : {std::pair<const char*, Dims>{"rms.add", {2, 4096}},
                                    {"ln.wide", {1, 8, 2500}},
                                    {"gn.first.add", {1, 8, 8, 8}},
                                    {"gn.last.add", {1, 4, 4, 320}},
                                    {"gn.last.add", {1, 100, 100, 320}},
                                    {"gn.last.add", {1, 200, 200, 320}},
                                    {"l2.strided", {1, 77, 8}}}) {
    const OpSpec& spec = named_spec(name);
    const Op op = make_op(spec);
    const HostTensors inputs = random_inputs(spec, shape, 1);
    const Operands real(spec, op, inputs);
    const Role data = spec.has(Role::residual) ? Role::residual : Role::x;
    const tools::DeviceBuffer late_data(inputs.at(data).bytes.size());
    const tools::DeviceBuffer late_weight(inputs.at(Role::weight).bytes.size());
    LaunchArgs args = real.args();
    detail::tensor_of(args, data).data = late_data.data();
    args.weight.data = late_weight.data();
    produce.launch({.block = {1024}}, stream.get(), late_data.data(), real.tensor(data).view().data, late_data.size(),
                   late_weight.data(), real.args().weight.data, late_weight.size());
    op.launch(args, stream.get());
    CHECK((real.download_outputs() == run(spec, inputs)));
  }
}

TEST_CASE("the ops of decode read what the kernel just before has written") {
  Runtime runtime;
  runtime.add_template({.name = "produce", .source = kLateProducer});
  const Kernel produce = runtime.create(KernelSpec{.template_name = "produce"});
  const auto stream = tools::make_stream();
  for (const auto& [name, first, second] : {std::tuple{"linear.f32", Role::weight, Role::weight2},
                                            {"linear.clamped", Role::weight, Role::bias},
                                            {"linear.conv1d", Role::weight, Role::norm_weight},
                                            {"linear.qkv", Role::x, Role::norm_weight},
                                            {"attention.paged", Role::k, Role::v},
                                            {"attention.paged", Role::lengths, Role::block_table},
                                            {"attention.masked", Role::x, Role::mask},
                                            {"experts.up", Role::experts, Role::weight},
                                            {"experts.down", Role::experts, Role::expert_weights},
                                            {"combine.rms", Role::sources, Role::x},
                                            {"route.groups", Role::x, Role::choice_bias},
                                            {"sample.rows", Role::x, Role::uniform},
                                            {"sample.rows", Role::row_temperature, Role::row_top_k}}) {
    const OpSpec& spec = named_spec(name);
    const Op op = make_op(spec);
    const HostTensors inputs = random_inputs(spec, tools::with_dynamic_sizes(spec.shape, 2), 1);
    const Operands real(spec, op, inputs);
    const tools::DeviceTensor a(inputs.at(first).dtype, inputs.at(first).shape);
    const tools::DeviceTensor b(inputs.at(second).dtype, inputs.at(second).shape);
    detail::OperandList list = real.list();
    list.add(first, a.view());
    list.add(second, b.view());
    produce.launch({.block = {1024}}, stream.get(), a.view().data, real.tensor(first).view().data, a.buffer().size(),
                   b.view().data, real.tensor(second).view().data, b.buffer().size());
    launch(op, list, stream.get());
    CHECK_MESSAGE((real.download_outputs() == run(spec, inputs)), spec.name);
  }
}

TEST_CASE("a captured launch follows the choices that each replay finds") {
  const auto stream = tools::make_stream();
  for (const char* name : {"route.softmax", "experts.up", "experts.down", "combine.rms"}) {
    const OpSpec& spec = named_spec(name);
    const Op op = make_op(spec);
    const Dims shape = tools::with_dynamic_sizes(spec.shape, 5);
    const Operands operands(spec, op, random_inputs(spec, shape, 0));
    const auto graph = tools::capture(stream.get(), [&] { launch(op, operands.list(), stream.get()); });
    for (const int seed : {2, 4, 6}) {
      HostTensors inputs = random_inputs(spec, shape, seed);
      for (const Role role : seed == 4 ? spec.tensors.among(detail::kIndices) : detail::RoleSet{}) {
        inputs.at(role) = filled(DType::int64, inputs.at(role).shape, 1);
      }
      for (const auto& [role, tensor] : inputs) operands.tensor(role).upload(tensor);
      tools::synchronize();
      REQUIRE(tools::tool_driver().GraphLaunch(graph.get(), stream.get()) == CUDA_SUCCESS);
      CHECK_MESSAGE(inaccuracy(spec, inputs, operands.download_outputs()) == "", spec.name);
    }
  }
}

TEST_CASE("one op runs on two streams at once") {
  const std::array streams{tools::make_stream(), tools::make_stream()};
  for (const auto& [name, shape] : one_of_each_team()) {
    const OpSpec& spec = named_spec(name);
    const Op op = make_op(spec);
    const std::array inputs{random_inputs(spec, shape, 2), random_inputs(spec, shape, 3)};
    const std::array operands{Operands(spec, op, inputs[0]), Operands(spec, op, inputs[1])};
    for (int i = 0; i < 40; ++i) launch(op, operands[i % 2].list(), streams[i % 2].get());
    for (const int i : {0, 1}) CHECK((operands[i].download_outputs() == run(spec, inputs[i])));
  }
}

TEST_CASE("cooperative launches with different grids follow each other through one scratch buffer") {
  const OpSpec& spec = named_spec("gn.last.add");
  const Op op = make_op(spec);
  const std::array inputs{random_inputs(spec, {1, 300, 300, 320}, 6), random_inputs(spec, {3, 130, 130, 320}, 7)};
  const std::array operands{Operands(spec, op, inputs[0]), Operands(spec, op, inputs[1])};
  const tools::DeviceBuffer scratch(kMaxScratchBytes);
  const auto stream = tools::make_stream();
  for (int i = 0; i < 200; ++i) {
    LaunchArgs args = operands[i / 2 % 2].args();
    args.scratch = {scratch.data(), scratch.size()};
    REQUIRE(detail::bound_of(op).bind(detail::operands_of(args)).geometry.cooperative);
    op.launch(args, stream.get());
  }
  for (const int i : {0, 1}) CHECK((operands[i].download_outputs() == run(spec, inputs[i])));
}

TEST_CASE("an op's first use may be inside a capture, cold or with only the disk warm, and outlives its cache entry") {
  const TempDir cache;
  const GroupNorm norm{.dtype = DType::f16, .shape = {2, 66, 5000}, .groups = 2};
  const OpSpec spec = validated(detail::to_op_spec(norm));
  const HostTensors inputs = random_inputs(spec, spec.shape, 4);
  const tools::DeviceTensor x(spec.dtype, spec.shape);
  x.upload(inputs.at(Role::x));
  const tools::DeviceBuffer scratch(kMaxScratchBytes);
  const auto stream = tools::make_stream();
  for (const bool cold : {true, false}) {
    const tools::DeviceTensor y(spec.dtype, spec.shape);
    const auto graph = tools::capture(stream.get(), [&] {
      const Runtime runtime({.cache_dir = cache.path()});
      runtime.create(norm).launch({.x = x.view(), .y = y.view(), .scratch = {scratch.data(), scratch.size()}},
                                  stream.get());
      CHECK((runtime.counters().compiles > 0) == cold);
    });
    if (!cold) check_command({"cache", "prune", "--max-bytes", "0", "--cache-dir", cache.path()}, 0, {"0 entries"});
    REQUIRE(tools::tool_driver().GraphLaunch(graph.get(), stream.get()) == CUDA_SUCCESS);
    CHECK(inaccuracy(spec, inputs, {{Role::y, y.download()}}) == "");
  }
}

TEST_CASE("a capture on the per-thread default stream takes a launch that names it") {
  const OpSpec& spec = named_spec("ln.wide");
  const HostTensors inputs = random_inputs(spec, {3, 8, 2500}, 5);
  const Op op = make_op(spec);
  const Operands operands(spec, op, inputs);
  const auto graph = tools::capture(CU_STREAM_PER_THREAD, [&] { op.launch(operands.args(), CU_STREAM_PER_THREAD); });
  REQUIRE(tools::tool_driver().GraphLaunch(graph.get(), CU_STREAM_PER_THREAD) == CUDA_SUCCESS);
  CHECK((operands.download_outputs() == run(spec, inputs)));
}

TEST_CASE("an op launches from a fresh thread, and in a second context that it was prepared for") {
  const OpSpec& spec = named_spec("ln.wide");
  const HostTensors inputs = random_inputs(spec, {3, 8, 2500}, 5);
  const HostTensors wanted = run(spec, inputs);
  const Op op = make_op(spec);
  const Operands operands(spec, op, inputs);
  std::thread([&] {
    op.launch(operands.args());
    CUcontext current = nullptr;
    detail::driver().CtxGetCurrent(&current);
    CHECK(current == nullptr);
  }).join();
  CHECK((operands.download_outputs() == wanted));

  std::thread([&] {
    CUcontext second = nullptr;
    CHECK(reinterpret_cast<PFN_cuCtxCreate_v3020>(detail::driver_function("cuCtxCreate", 3020))(&second, 0, 0) ==
          CUDA_SUCCESS);
    const Op there = op.prepared_for(second);
    const Operands own(spec, there, inputs);
    const auto stream = tools::make_stream();
    check_throws<ArgumentError>([&] { op.launch(own.args(), stream.get()); }, {"prepared_for"});
    there.launch(own.args(), stream.get());
    CHECK((own.download_outputs() == wanted));
    CHECK(detail::context_or_default(nullptr) == second);
  }).join();
}

TEST_CASE("a forked child can use the GPU, and an exit during a compile is clean") {
  const TempDir dir;
  const Environment cache{{"FUSEJIT_CACHE_DIR", dir / "cache"}};
  const std::string targets = R"("targets": [")" + detail::device_of(primary_context(0)).target.name() + R"("],)";
  CHECK(Probe({"fork", dir.write("d.json", config_with(one_kernel_op(), targets))}, cache).wait().out ==
        "compiles 1, disk hits 1\n");
  const Outcome exited = Probe({"exit", "30"}, cache).wait();
  CHECK(exited.status == 0);
  CHECK(exited.err == "");
}

TEST_SUITE_END();

}  // namespace fusejit::tests
