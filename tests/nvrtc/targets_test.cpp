// The real NVRTC, for every target.
#include <doctest/doctest.h>

#include <algorithm>

#include "runtime/compiling/compiler.hpp"
#include "runtime/compiling/nvrtc_library.hpp"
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

void check_no_spills(const std::vector<OpSpec>& specs, Target target) {
  std::map<std::string, std::pair<std::string, Program>> distinct;
  for (const OpSpec& spec : specs) {
    for (const Program& program : render_all(spec, target)) {
      distinct.try_emplace(Key(program).whole, spec.name, program);
    }
  }
  const std::vector all(distinct.begin(), distinct.end());
  parallel_for(all.size(), 0, [&](std::size_t i) {
    const std::string& name = all[i].second.first;
    const Program& program = all[i].second.second;
    const Binary binary = compile(program);
    CHECK_MESSAGE(binary.spill_bytes == 0, name, ": ", program.summary, " for ", target.name());
    CHECK(binary.registers > 0);
    if (target.sm == 90) CHECK_MESSAGE(mangled_names(binary.cubin) <= kMostMangledNames, name);
    CHECK(binary.parameter_bytes == std::vector{sizeof(kernels::Arguments)});
  });
}

}  // namespace

TEST_SUITE_BEGIN("targets");

TEST_CASE("every schedule and dtype compiles for every target without spills") {
  std::vector<OpSpec> specs;
  for (const char* name : {"ln.f16.1024", "ln.odd", "ln.staged", "ln.widest", "rms.token", "quantize.group", "to_e5m2",
                           "geglu", "gn.first.add", "gn.last.2", "l2.strided"}) {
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

TEST_CASE("the benchmark's ops and random mixes compile without spills") {
  check_no_spills(specs_in(source_path("benchmarks/workloads.json")), Target{90});
  check_no_spills(random_specs(kEmulatedRandomSpecs), Target{90});
}

// A kernel that spills is compiled again without its cap, so the tests above cannot see it lose blocks.
TEST_CASE("the benchmark's kernels keep to their cap on registers") {
  constexpr int kRegistersPerSm = 65536;
  const std::vector<OpSpec> specs = specs_in(source_path("benchmarks/workloads.json"));
  parallel_for(specs.size(), 0, [&](std::size_t i) {
    const Plan plan = make_plan(specs[i], Target{90});
    for (const Use use : kUses) {
      const std::optional<Variant>& variant = plan.variant(use);
      if (!variant || variant->min_blocks < 2) continue;
      const int registers = compile(render(specs[i], plan, use)).registers;
      CHECK_MESSAGE(registers * variant->block * variant->min_blocks <= kRegistersPerSm, specs[i].name, ", ",
                    to_string(use), ": ", registers, " registers");
    }
  });
}

TEST_SUITE_END();

}  // namespace fusejit::tests
