
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <chrono>

#include "runtime/support/parallel.hpp"
#include "tools/commands/selection.hpp"
#include "tools/trials/trials.hpp"

namespace fusejit::tools {
namespace {

using namespace detail;

// These keep the summary short enough for a bug report.
constexpr std::size_t kMostFailuresShown = 8;
constexpr std::size_t kLongestFailure = 300;

TrialResults try_op(const Entry& entry, const Origin& origin, CUcontext context) {
  try {
    const ContextScope scope(context);
    return run_trials(prepare_op(entry, origin, context), /*past_shared_memory=*/false);
  } catch (const Error& error) {
    return {.failures = {error.what()}};
  }
}

}  // namespace

int self_test_command(const Flags& flags, Console console) {
  Origin origin = Selection(flags).origin();
  std::ostream& out = console.out << std::flush;
  const auto start = std::chrono::steady_clock::now();
  // The user's cache and tuning are tested too, but a server's cache has none of the sample's kernels.
  const auto settings = std::make_shared<Settings>(*origin.settings);
  settings->on_miss = OnMiss::compile;
  origin.settings = settings;
  Config sample;
  sample.entries.assign(sample_specs().begin(), sample_specs().end());
  const std::vector<Entry> entries = pick_entries(sample, flags.sample_ops);

  CUcontext context = context_or_default(nullptr);
  const Device device = device_of(context);
  std::vector<TrialResults> results(entries.size());
  parallel_for(entries.size(), 0, [&](std::size_t i) { results[i] = try_op(entries[i], origin, context); });

  std::set<std::string> schedules;
  std::size_t launches = 0;
  std::size_t failed = 0;
  for (std::size_t i = 0; i < entries.size(); ++i) {
    launches += results[i].launches;
    for (const std::string& path : results[i].paths) schedules.insert(path.substr(0, path.find(' ')));
    if (results[i].failures.empty() || ++failed > kMostFailuresShown) continue;
    const std::string& first = results[i].failures.front();
    out << fmt::format("self-test: FAILED {}: {}\n", entry_name(entries[i]),
                       first.substr(0, std::min(first.find('\n'), kLongestFailure)));
  }
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  out << fmt::format("self-test: {} launches of {}\n", launches, fmt::join(schedules, ", "));
  out << fmt::format("self-test: {} of {} ops agree with float64 on the {} ({}, {} SMs), in {:.0f} s\n",
                     entries.size() - failed, entries.size(), device.name, device.target.name(), device.sms,
                     elapsed.count());
  return failed == 0 ? kDone : kFailed;
}

}  // namespace fusejit::tools
