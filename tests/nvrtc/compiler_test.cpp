// The real NVRTC with the fake driver.
#include "runtime/compiling/compiler.hpp"

#include <sys/resource.h>

#include <fusejit/fusejit.hpp>

#include "runtime/compiling/nvrtc_library.hpp"
#include "runtime/ops/rows/plan.hpp"
#include "runtime/planning/render.hpp"
#include "tests/fakes/fake_cuda.hpp"
#include "tests/kernels/cases.hpp"
#include "tests/support/messages.hpp"

namespace fusejit::tests {

namespace fs = std::filesystem;

TEST_SUITE_BEGIN("compiler");

TEST_CASE("local memory is reported as spills") {
  const detail::Binary binary =
      detail::compile({.target = {90}, .entry = "k", .source = R"(extern "C" __global__ void k(float* p, int n) {
    float local[400];
    for (int i = 0; i < n; ++i) local[i] = p[i];
    p[0] = local[n / 2];
  })"});
  CHECK(binary.spill_bytes >= 1600);
}

TEST_CASE("a kernel whose steps leave out one of the op's tensors does not compile") {
  const OpSpec& spec = named_spec("rms.heads");
  detail::rows::Plan plan = detail::rows::make_plan(spec, detail::Target{90});
  REQUIRE(std::erase_if(plan.pipeline.stages[1], [](const detail::Step& step) { return step.file == "affine"; }) == 1);
  check_throws<CompileError>([&] { return compile(render(spec, plan.target, sources_of(spec, plan).kernels[0])); },
                             {"no step declares"});
}

TEST_CASE("an error in a user's code names its file and line, and leaves the runtime usable") {
  const TempDir dir;
  Runtime runtime;
  runtime.add_template(
      {.name = "k",
       .file = dir.write("my kernel.cuh", "\xEF\xBB\xBF#include \"sub/part.cuh\"\r\n__global__ void k() {}\r\n")});
  dir.write("sub/part.cuh", "\n\nint broken = undeclared;\n");
  const KernelSpec spec{.name = "mine", .template_name = "k"};
  check_throws<CompileError>([&] { return runtime.create(spec); }, {"op \"mine\"", "sub/part.cuh(3)", "undeclared"});
  dir.write("sub/part.cuh", "#include <fusejit/ops/rows/row.cuh>\n");
  check_throws<CompileError>([&] { return runtime.create(spec); }, {"sub/part.cuh(1)", "row.cuh"});
  dir.write("sub/part.cuh", "");
  CHECK(runtime.create(spec).name() == "mine");

  const Add capped{.name = "cap", .shape = {-1}, .epilogue = Epilogue{"v *\n missing"}};
  check_throws<CompileError>([&] { return runtime.create(capped); }, {"op \"cap\"", "epilogue(2)", "missing"});
}

TEST_CASE("the number and sizes of a template kernel's arguments are checked") {
  Runtime runtime;
  runtime.add_template(
      {.name = "t",
       .source = "struct Three { int a, b, c; };\n"
                 "namespace mine { template <class T, int N> __global__ void k(T*, T, Three, bool, double) {} }",
       .kernel = "mine::k",
       .parameters = {"T", "N"}});
  const Kernel kernel = runtime.create(KernelSpec{.template_name = "t", .parameters = {{"N", 4}, {"T", DType::bf16}}});
  void* const pointer = nullptr;
  const std::uint16_t half = 0;
  const std::array<int, 3> three{};
  kernel.launch({.grid = {7}, .block = {64}}, nullptr, pointer, half, three, true, 1.0);
  CHECK(fake_cuda::last_launch().blocks == 7);
  check_throws<ArgumentError>([&] { kernel.launch({}, nullptr, pointer); }, {"1 arguments", "takes 5"});
  check_throws<ArgumentError>([&] { kernel.launch({}, nullptr, pointer, half, three, true, 1.0F); },
                              {"argument 5 has 4 bytes", "has 8"});
}

TEST_CASE("the softmax example prewarms for old and new targets") {
  check_command({"prewarm", source_path("examples/softmax/deploy.json"), "--target", "sm_75", "--target", "sm_90"}, 0,
                {"compiled"});
}

TEST_CASE("a compile leaves the stack limit alone") {
  rlimit before{};
  rlimit after{};
  ::getrlimit(RLIMIT_STACK, &before);
  static_cast<void>(Runtime().create(Add{.dtype = DType::f64, .shape = {-1}}));
  ::getrlimit(RLIMIT_STACK, &after);
  CHECK(after.rlim_cur == before.rlim_cur);
}

TEST_CASE("NVRTC's two libraries, in a folder of their own as in NVIDIA's wheel, compile f16, bf16 and fp8") {
  const TempDir dir;
  const detail::NvrtcLibrary& nvrtc = detail::nvrtc_library();
  const std::string builtins = "libnvrtc-builtins.so." + nvrtc.version();
  fs::copy_file(nvrtc.path, dir / "libnvrtc.so");
  fs::copy_file(fs::path(nvrtc.path).replace_filename(builtins), dir / builtins);
  const std::string config = dir.write(
      "d.json", config_with(one_kernel_op() + R"(, {"name": "q", "op": "rms_norm", "dtype": "bf16", "shape": [1001],
      "quant": {"dtype": "fp8_e4m3", "mode": "per_token"}})",
                            R"("targets": ["sm_90"],)"));
  const Environment bare{{"FUSEJIT_NVRTC", dir / "libnvrtc.so"},
                         {"FUSEJIT_CACHE_DIR", dir / "cache"},
                         {"LD_LIBRARY_PATH", ""},
                         {"CUDA_HOME", ""}};
  CHECK(Probe({"prewarm", config}, bare).wait().out == "compiles 2, disk hits 0\n");
}

TEST_CASE("a child that is forked after a prewarm can use the GPU") {
  const TempDir dir;
  const std::string config = dir.write("d.json", config_with(one_kernel_op(), R"("targets": ["sm_90"],)"));
  const Outcome outcome = Probe({"fork", config}, {{"FUSEJIT_CACHE_DIR", dir / "cache"}}).wait();
  CHECK(outcome.err == "");
  CHECK(outcome.out == "compiles 1, disk hits 1\n");
}

TEST_CASE("a process exits cleanly while a compile is in flight") {
  for (const char* milliseconds : {"0", "1", "40", "90", "170"}) {
    const TempDir cache;
    const Outcome outcome = Probe({"exit", milliseconds}, {{"FUSEJIT_CACHE_DIR", cache.path()}}).wait();
    CHECK(outcome.status == 0);
    CHECK(outcome.err == "");
  }
}

TEST_SUITE_END();

}  // namespace fusejit::tests
