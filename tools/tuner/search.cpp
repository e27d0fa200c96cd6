#include "tools/tuner/search.hpp"

#include <algorithm>
#include <cmath>

#include "runtime/planning/render.hpp"
#include "runtime/support/parallel.hpp"
#include "tools/gpu/timing.hpp"
#include "tools/ops/family.hpp"

namespace fusejit::tools {
namespace {

using namespace detail;

constexpr double kLeastSpeedup = 1.02;  // less may be noise

struct Candidate {
  Choice choice;
  std::vector<Op> ops{};  // one for each workload; none once it has failed
  double time = 0;
};

std::vector<Op> create_ops(const std::vector<Workload>& workloads, const Choice& choice, const Origin& origin,
                           CUcontext context) {
  const auto settings = std::make_shared<Settings>(*origin.settings);
  settings->tuning.set(workloads.front().spec, device_of(context).target, choice);
  std::vector<Op> ops;
  ops.reserve(workloads.size());
  for (const Workload& each : workloads) ops.push_back(prepare_op(each.spec, {origin.runtime, settings}, context));
  return ops;
}

// Also when x is not aligned, which must not change the bits of a batch-invariant op.
bool is_right(const Workload& workload, const Op& op) {
  const auto outputs_at = [&](std::int64_t offset) {
    const Operands operands(workload.spec, op, workload.inputs, {{Role::x, {.offset = offset}}});
    launch(op, operands.list());
    return operands.download_outputs();
  };
  const HostTensors outputs = outputs_at(0);
  const auto accurate = [&](const HostTensors& got) {
    return passed(check_against_reference(workload.spec, workload.inputs, got));
  };
  if (!accurate(outputs)) return false;
  const HostTensors misaligned = outputs_at(1);
  return misaligned == outputs ||
         (!tools_of(workload.spec.kind).is_batch_invariant(workload.spec) && accurate(misaligned));
}

}  // namespace

std::vector<Choice> candidates_for(const OpSpec& spec, Target target) {
  std::vector<Choice> choices = tools_of(spec.kind).choices(spec, target);
  choices.insert(choices.begin(), Choice{});
  std::set<std::string> seen;
  std::erase_if(choices, [&](const Choice& choice) {
    const std::vector<KernelSource> sources = plan_of(spec, target, choice).kernels;
    const auto general = std::ranges::find(sources, describe(Variant::any_alignment), &KernelSource::variant);
    return !seen.insert(render(spec, target, *general).source).second;
  });
  return choices;
}

Finding search(const std::vector<Workload>& workloads, const Origin& origin) {
  CUcontext context = context_or_default(nullptr);
  const std::vector<Op> planned = create_ops(workloads, {}, origin, context);
  std::vector<std::vector<Operands>> sets;
  sets.reserve(workloads.size());
  for (std::size_t i = 0; i < workloads.size(); ++i) {
    sets.push_back(rotating_operands(workloads[i].spec, planned[i], workloads[i].inputs));
  }
  const auto time = [&](const std::vector<Op>& ops) {
    double logs = 0;
    for (std::size_t i = 0; i < ops.size(); ++i) logs += std::log(time_op(ops[i], sets[i]));
    return std::exp(logs / static_cast<double>(ops.size()));
  };

  std::vector<Candidate> candidates;
  for (const Choice& choice : candidates_for(workloads.front().spec, device_of(context).target)) {
    candidates.push_back({choice});
  }
  const auto attempt = [](Candidate& candidate, const auto& step) {
    try {
      step();
    } catch (const Error&) {
      candidate.ops.clear();
    }
  };
  parallel_for(candidates.size(), 0, [&](std::size_t i) {
    attempt(candidates[i], [&] { candidates[i].ops = create_ops(workloads, candidates[i].choice, origin, context); });
  });
  for (Candidate& candidate : candidates) {
    if (!candidate.ops.empty()) attempt(candidate, [&] { candidate.time = time(candidate.ops); });
  }

  Finding finding{.choice = {}, .candidates = candidates.size()};
  finding.discarded = std::erase_if(candidates, [](const Candidate& candidate) { return candidate.ops.empty(); });
  std::ranges::sort(candidates, {}, &Candidate::time);
  const double planned_time = time(planned);
  for (const Candidate& candidate : candidates) {
    if (candidate.choice == Choice{} || planned_time < candidate.time * kLeastSpeedup) break;
    // The fastest of many timings is biased, so it is timed again.
    const double speedup = planned_time / time(candidate.ops);
    if (speedup < kLeastSpeedup) continue;
    if (std::ranges::equal(workloads, candidate.ops, is_right)) {
      finding.choice = candidate.choice;
      finding.speedup = speedup;
      break;
    }
    ++finding.discarded;
  }
  return finding;
}

}  // namespace fusejit::tools
