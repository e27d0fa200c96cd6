// The real NVRTC, for every target.
#include <doctest/doctest.h>

#include <algorithm>

#include "runtime/compiling/compiler.hpp"
#include "runtime/compiling/nvrtc_library.hpp"
#include "runtime/compiling/sources.hpp"
#include "runtime/planning/render.hpp"
#include "runtime/support/parallel.hpp"
#include "tests/kernels/cases.hpp"

namespace fusejit::tests {
namespace {

using namespace detail;

// Each is a constant that the driver relocates, which counts against the time to create an op.
constexpr int kMostMangledNames = 140;

int mangled_names(std::string_view cubin) {
  int count = 0;
  for (std::size_t at = cubin.find("_ZN"); at != std::string_view::npos; at = cubin.find("_ZN", at + 1)) ++count;
  return count;
}

// A kernel that spills is compiled again without its cap on registers, so a lack of spills does not show that it
// still fits as many blocks on an SM as its plan counts on.
enum class RegisterCap : std::uint8_t { may_go, must_hold };

void check_no_spills(const std::vector<OpSpec>& specs, Target target, RegisterCap cap = RegisterCap::may_go) {
  struct Kernel {
    std::string op;
    Program program;
    int resident_threads;
    std::size_t passed_bytes;
  };
  std::map<std::string, Kernel> distinct;
  for (const OpSpec& spec : specs) {
    const OpPlan plan = plan_of(spec, target);
    for (const KernelSource& kernel : plan.kernels) {
      const Program program = render(spec, target, kernel);
      distinct.try_emplace(Key(program).whole,
                           Kernel{spec.name, program, kernel.block * kernel.min_blocks, plan.argument_bytes});
    }
  }
  const std::vector all(distinct.begin(), distinct.end());
  parallel_for(all.size(), 0, [&](std::size_t i) {
    constexpr int kRegistersPerSm = 65536;
    const Kernel& kernel = all[i].second;
    const Binary binary = compile(kernel.program);
    INFO(kernel.op, ": ", kernel.program.summary, " for ", target.name());
    // CUDA's sine and cosine reduce a huge argument in an array on the stack.
    const std::string& source = kernel.program.source;
    const bool has_stack =
        source.find("functions::sin>") != source.npos || source.find("functions::cos>") != source.npos;
    CHECK(binary.spill_bytes <= (has_stack ? 40 : 0));
    CHECK(binary.registers > 0);
    if (cap == RegisterCap::must_hold) CHECK(binary.registers * kernel.resident_threads <= kRegistersPerSm);
    if (target.sm == 90) CHECK(mangled_names(binary.cubin) <= kMostMangledNames);
    CHECK(binary.parameter_bytes == std::vector{kernel.passed_bytes});
  });
}

}  // namespace

TEST_SUITE_BEGIN("targets");

TEST_CASE("every schedule and dtype compiles for every target without spills") {
  std::vector<OpSpec> specs;
  for (const char* name : {"ln.f16.1024",      "ln.odd",        "ln.staged",  "ln.widest",    "rms.token",
                           "quantize.group",   "to_e5m2",       "geglu",      "gn.first.add", "gn.last.2",
                           "gn.last.f32_bias", "l2.strided",    "qkv.paged",  "mx.fp4",       "ln.spread",
                           "quantize.powers",  "map.embedding", "map.curves", "map.integers", "code.int8"}) {
    specs.push_back(named_spec(name));
  }
  const std::vector<int>& known = nvrtc_library().architectures;
  for (const int sm : {75, 80, 86, 89, 90, 100, 120}) {
    if (sm >= 100 && std::ranges::find(known, sm) == known.end()) {
      MESSAGE("skipped sm_", sm, ", which NVRTC ", nvrtc_library().version(), " does not know");
    } else {
      check_no_spills(specs, Target{sm});
    }
  }
}

// Without and with copies in the background. The random mixes below have the copy engine's form.
TEST_CASE("the ops of decode compile in each of their forms without spills") {
  const std::vector specs{named_spec("linear.qkv"),   named_spec("linear.conv1d"), named_spec("attention.paged"),
                          named_spec("sample.rows"),  named_spec("experts.down"),  named_spec("route.groups"),
                          named_spec("linear.nvfp4"), named_spec("experts.fp8")};
  for (const int sm : {75, 80}) check_no_spills(specs, Target{sm});
}

// The first test compiles them, which fails if the instruction lacks its target's suffix.
TEST_CASE("only kernels with 4-bit codes use the instruction for them, from sm_100 on") {
  const auto uses_it = [](const char* name, int sm) {
    return std::ranges::count(code_options(render_all(named_spec(name), Target{sm}).front()), "-DFUSEJIT_HAS_E2M1") ==
           1;
  };
  CHECK((uses_it("mx.fp4", 100) && uses_it("mx.fp4", 120)));
  CHECK_FALSE((uses_it("mx.fp4", 90) || uses_it("mx.e4m3", 100)));
}

// No run has gone wrong without it, so only the text can show it.
TEST_CASE("a block waits for its cluster's stores with the scope that PTX requires") {
  const std::string_view text = std::ranges::find(embedded_templates(), "fusejit/arch.cuh", &EmbeddedFile::name)->text;
  const std::size_t wait = text.find("mbarrier.try_wait");
  CHECK(text.substr(wait).starts_with("mbarrier.try_wait.parity.acquire.cluster"));
  CHECK(text.rfind("mbarrier.try_wait") == wait);
}

TEST_CASE("the benchmark's kernels keep to their cap on registers, without spills") {
  check_no_spills(specs_in(source_path("benchmarks/cases/workloads.json")), Target{90}, RegisterCap::must_hold);
  check_no_spills(specs_in(source_path("benchmarks/cases/layer-workloads.json")), Target{90});
}

TEST_CASE("random mixes compile without spills") { check_no_spills(random_specs(kEmulatedRandomSpecs), Target{90}); }

TEST_SUITE_END();

}  // namespace fusejit::tests
