#include <cmath>

#include "runtime/spec/shapes.hpp"
#include "runtime/support/errors.hpp"
#include "tools/commands/selection.hpp"
#include "tools/reference/expression.hpp"
#include "tools/temporary_folder.hpp"
#include "tools/tuner/search.hpp"

namespace fusejit::tools {
namespace {

namespace fs = std::filesystem;
using namespace detail;

// The ops that can be tuned, in groups that share their kernels.
std::vector<std::vector<OpSpec>> groups_to_tune(const Selection& selection, const Flags& flags, std::ostream& notes) {
  std::vector<std::vector<OpSpec>> groups;
  std::map<std::string, std::size_t> group_of_key;
  for (const OpSpec& spec : selection.specs(notes)) {
    if (pinned_choice(spec) != Choice{}) {
      notes << "fusejit: skipped " << describe(spec) << ": its \"launch\" is pinned\n";
    } else if (product(with_dynamic_sizes(spec.shape, flags.dynamic_size)) == 0) {
      notes << "fusejit: skipped " << describe(spec) << ": it has no elements\n";
    } else {
      const auto [found, is_new] = group_of_key.emplace(tuning_key(spec), groups.size());
      if (is_new) groups.emplace_back();
      groups[found->second].push_back(spec);
    }
  }
  return groups;
}

}  // namespace

int tune_command(const Flags& flags, Console console) {
  const Selection selection(flags, /*reads_tuning=*/false);
  const std::optional<fs::path>& named = selection.config().settings.tuning;
  const fs::path path = !flags.output.empty()
                            ? fs::path(flags.output)
                            : named.value_or(fs::path(flags.config).replace_extension(".tuning.json"));
  // A file of another kind is bad usage, with a GPU or without.
  if (fs::exists(path)) Tuning::read(path);

  CUcontext context = context_or_default(nullptr);
  const ContextScope scope(context);
  const Target target = device_of(context).target;
  // The losers' kernels stay out of the real cache.
  const TemporaryFolder folder;
  const auto runtime = std::make_shared<RuntimeState>(RuntimeOptions{});
  const Origin origin{runtime, std::make_shared<Settings>(resolve_settings({.cache_dir = folder.path()})),
                      /*records=*/false};
  prepare_tuning_file(path);  // an unwritable file fails before the search

  console.out << fmt::format("{:<28} {:>10} {:>9} {:>8}  choice\n", "op", "candidates", "discarded", "speedup");
  double log_speedups = 0;
  int tuned = 0;
  for (const std::vector<OpSpec>& group : groups_to_tune(selection, flags, console.err)) {
    std::vector<Workload> workloads;
    workloads.reserve(group.size());
    for (const OpSpec& spec : group) workloads.push_back({spec, random_inputs_for(spec, flags)});
    try {
      const Finding finding = search(workloads, origin);
      store_choice(path, group.front(), target, finding.choice);
      for (const OpSpec& spec : group) {
        console.out << fmt::format("{:<28} {:>10} {:>9} {:>8.3f}  {}\n", printable(spec.name), finding.candidates,
                                   finding.discarded, finding.speedup,
                                   finding.choice == Choice{} ? "the planner's" : to_string(finding.choice))
                    << std::flush;
        log_speedups += std::log(finding.speedup);
        ++tuned;
      }
    } catch (const NoReference& error) {
      console.err << "fusejit: skipped " << describe(group.front())
                  << ": its outputs cannot be checked: " << error.what() << '\n';
    }
  }
  if (tuned > 0) console.out << fmt::format("geometric mean speedup: {:.3f}\n", std::exp(log_speedups / tuned));
  console.out << fmt::format("wrote {}; {}prewarm again\n", path.string(),
                             named == path ? "" : "name it in the config's \"tuning\", then ");
  return kDone;
}

}  // namespace fusejit::tools
