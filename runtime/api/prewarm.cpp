#include "runtime/api/prewarm.hpp"

#include <algorithm>
#include <mutex>
#include <set>

#include "runtime/api/cached_target.hpp"
#include "runtime/compiling/compiler.hpp"
#include "runtime/compiling/miss_explainer.hpp"
#include "runtime/driver/device.hpp"
#include "runtime/planning/render.hpp"
#include "runtime/support/errors.hpp"
#include "runtime/support/lists.hpp"
#include "runtime/support/parallel.hpp"

namespace fusejit::detail {
namespace {

// A kernel by its place in the config. It is rendered again when its turn comes, to keep memory small.
struct Job {
  const Entry* entry;
  Target target;
  std::size_t index;
  Key key;
};

std::string locate(const Config& config, const Entry& entry) {
  return fmt::format("{}: {}", config.path.string(), describe(entry));
}

// With `check`, those that a server which cannot compile would ask for.
std::vector<Job> distinct_kernels(const Config& config, std::span<const Target> targets, const Settings& settings,
                                  bool check, Monitor& monitor) {
  std::vector<Job> jobs;
  std::set<std::string> seen;
  for (const Entry& entry : config.entries) {
    for (const Target named : targets) {
      const Target target =
          within(locate(config, entry), [&] { return check ? cached_target(entry, named, settings, monitor) : named; });
      const std::vector<Program> programs =
          within(locate(config, entry), [&] { return render_all(entry, target, settings.tuning); });
      for (std::size_t i = 0; i < programs.size(); ++i) {
        if (Key key(programs[i]); seen.insert(key.whole).second) jobs.push_back({&entry, target, i, std::move(key)});
      }
    }
  }
  return jobs;
}

std::vector<Target> listed_targets(const std::vector<std::string>& named, const Config& config) {
  std::vector<Target> targets(named.size());
  std::ranges::transform(named, targets.begin(), parse_target);
  if (targets.empty()) targets = config.targets;
  if (!targets.empty()) return targets;
  try {
    for (const Device& device : all_devices()) {
      if (device.target >= kOldestTarget) targets.push_back(device.target);
    }
  } catch (const DriverError&) {  // NOLINT(bugprone-empty-catch): naming a target is the remedy for each of them
  }
  if (!targets.empty()) return targets;
  throw ConfigError(
      fmt::format("{}: there is no usable GPU to take a target from; name one in \"targets\", or with --target sm_90",
                  config.path.string()));
}

}  // namespace

std::vector<Target> choose_targets(const std::vector<std::string>& named, const Config& config) {
  return without_repeats(listed_targets(named, config));
}

PrewarmReport prewarm(const Config& config, std::span<const Target> targets, const Settings& settings,
                      const PrewarmOptions& options, Monitor& monitor) {
  const cache::Store& store = settings.store;
  const std::vector<Job> jobs = distinct_kernels(config, targets, settings, options.check, monitor);
  AcquirePolicy policy{.must_store = true};
  if (const auto version = options.check ? std::nullopt : compiler_version()) {
    policy.objection = [version = *version](const Binary& binary) -> std::optional<std::string> {
      if (binary.nvrtc_version == version) return std::nullopt;
      return fmt::format("it is from NVRTC {}, and this is {}", binary.nvrtc_version, version);
    };
  }

  PrewarmReport report{.kernels = jobs.size()};
  std::vector<std::string> misses(jobs.size());
  MissExplainer explainer(store, MissExplainer::kEntriesForOneMiss * jobs.size());
  std::mutex mutex;
  std::size_t done = 0;
  parallel_for(jobs.size(), options.jobs, [&](std::size_t i) {
    const Job& job = jobs[i];
    bool compiled = false;
    within(locate(config, *job.entry), [&] {
      const Program program = render_all(*job.entry, job.target, settings.tuning)[job.index];
      if (!options.check) {
        compiled = acquire(program, Key(program), store, policy, monitor).compiled;
      } else if (const Lookup found = look_up(job.key, store); !found.binary) {
        misses[i] = fmt::format("{}: the kernel \"{}\" for {} is missing: {}", describe(*job.entry), program.summary,
                                job.key.target, explainer.explain(found, job.key));
      }
    });
    const std::scoped_lock lock(mutex);
    report.compiled += compiled ? 1 : 0;
    if (options.progress) options.progress(++done, jobs.size());
  });

  std::ranges::copy_if(misses, std::back_inserter(report.missing),
                       [](const std::string& miss) { return !miss.empty(); });
  report.cached = report.kernels - report.compiled - report.missing.size();
  if (report.compiled > 0 &&
      std::ranges::any_of(jobs, [&](const Job& job) { return !look_up(job.key, store).binary; })) {
    throw CacheError(fmt::format("{}: its {} kernels do not fit in the cache's max_bytes of {}; raise it",
                                 config.path.string(), jobs.size(), store.max_bytes));
  }
  return report;
}

}  // namespace fusejit::detail
