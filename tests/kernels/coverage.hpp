// Takes ops through the trials, and checks which paths that covered.
#pragma once

#include <doctest/doctest.h>

#include "runtime/planning/plan.hpp"
#include "runtime/spec/entry_json.hpp"
#include "runtime/support/parallel.hpp"
#include "tests/kernels/harness.hpp"

namespace fusejit::tests {

using tools::Paths;

// In the current context. Returns the paths that were taken.
inline Paths try_all(std::vector<OpSpec> specs, bool past_shared_memory) {
  CUcontext context = detail::current_context();
  CUcontext primary = primary_context(detail::gpu_of(context));
  const detail::Device device = detail::device_of(context);
  std::erase_if(specs, [&](const OpSpec& spec) {
    if (plan_of(spec, device.target).least_shared_bytes <= device.shared_per_block) return false;
    CHECK_MESSAGE(spec.launch != LaunchPins{}, spec.name, " does not fit, and has no pins");
    CHECK_THROWS_AS(make_op(spec), ConfigError);
    MESSAGE(spec.name, " is refused, since its pinned block does not fit on this GPU");
    return true;
  });
  std::vector<tools::TrialResults> results(specs.size());
  // A green context takes one thread at a time. Every other op comes to it from the primary context.
  detail::parallel_for(specs.size(), on_real_gpu() && context == primary ? 0 : 1, [&](std::size_t i) {
    const detail::ContextScope scope(context);
    results[i] = tools::run_trials(make_op(specs[i], i % 2 == 0 ? context : primary), past_shared_memory);
  });
  Paths paths;
  for (std::size_t i = 0; i < specs.size(); ++i) {
    for (const std::string& failure : results[i].failures) FAIL_CHECK(to_entry(specs[i]).dump(), " ", failure);
    CHECK_FALSE(results[i].paths.empty());
    paths.merge(results[i].paths);
  }
  return paths;
}

inline void check_covered(const Paths& paths, const std::vector<std::string>& schedules,
                          const std::vector<std::string>& ways) {
  for (const std::string& schedule : schedules) {
    for (const std::string& way : ways) {
      CHECK_MESSAGE(paths.contains(fmt::format("{} {}", schedule, way)), schedule, " ", way, " did not run");
    }
  }
}

inline std::vector<OpSpec> those_of(OpKind kind, std::vector<OpSpec> specs) {
  std::erase_if(specs, [&](const OpSpec& spec) { return spec.kind != kind; });
  return specs;
}

inline std::vector<OpSpec> named_specs_of(OpKind kind) { return those_of(kind, named_specs()); }

// Other seeds than those of the suite "random".
inline std::vector<OpSpec> random_specs_of(OpKind kind, std::size_t count) {
  std::vector<OpSpec> specs;
  for (int seed = 10000; specs.size() < count; ++seed) {
    if (OpSpec spec = random_spec(seed); spec.kind == kind) specs.push_back(std::move(spec));
  }
  return specs;
}

inline bool has_clusters() { return detail::device_of(primary_context(0)).target.has_clusters(); }

}  // namespace fusejit::tests
