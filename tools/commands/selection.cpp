#include "tools/commands/selection.hpp"

#include <fnmatch.h>

#include <algorithm>

#include "runtime/dispatch/checks.hpp"
#include "runtime/support/errors.hpp"
#include "tools/ops/family.hpp"

namespace fusejit::tools {

using detail::Entry;

std::vector<Entry> pick_entries(const detail::Config& config, const std::vector<std::string>& patterns) {
  std::vector<Entry> entries;
  std::vector<bool> picked(config.entries.size(), patterns.empty());
  for (const std::string& wanted : patterns) {
    // A name may hold any character, so it is a pattern only if no op has it.
    const bool is_name = std::ranges::find(config.entries, wanted, detail::entry_name) != config.entries.end();
    bool found = false;
    for (std::size_t i = 0; i < picked.size(); ++i) {
      const std::string& name = entry_name(config.entries[i]);
      if (is_name ? name == wanted : ::fnmatch(wanted.c_str(), name.c_str(), 0) == 0) picked[i] = found = true;
    }
    if (!found) entries.push_back(config.entry(wanted));  // throws, with a suggestion
  }
  for (std::size_t i = 0; i < picked.size(); ++i) {
    if (picked[i]) entries.push_back(config.entries[i]);
  }
  return entries;
}

Selection::Selection(const Flags& flags, bool reads_tuning) {
  origin_.runtime = std::make_shared<detail::RuntimeState>(flags.runtime_options());
  if (!flags.config.empty()) config_ = detail::read_config(flags.config, origin_.runtime->templates());
  RuntimeOptions options = origin_.runtime->options(config_.settings);
  if (!reads_tuning) options.tuning.reset();
  origin_.settings = std::make_shared<detail::Settings>(detail::resolve_settings(options));
  entries_ = pick_entries(config_, flags.ops);
}

std::vector<OpSpec> Selection::specs(std::ostream& notes) const {
  std::vector<OpSpec> all;
  for (const Entry& entry : entries_) {
    if (const auto* spec = std::get_if<OpSpec>(&entry)) {
      all.push_back(*spec);
    } else {
      notes << "fusejit: skipped " << describe(entry) << ": a template's kernel is launched from your own code\n";
    }
  }
  return all;
}

std::vector<Op> Selection::create(const std::vector<OpSpec>& specs) const {
  const std::vector<Entry> wanted(specs.begin(), specs.end());
  std::vector<Op> ops;
  for (const detail::Handle& handle :
       detail::within(config_.path.string(), [&] { return prepare(wanted, origin_, nullptr); })) {
    ops.push_back(std::get<Op>(handle));
  }
  return ops;
}

HostTensors random_inputs_for(const OpSpec& spec, const Flags& flags) {
  const Dims shape = tools_of(spec.kind).shape_with(spec, flags.dynamic_size);
  detail::within(describe(spec), [&] { check_x_shape(spec, shape); });
  return random_inputs(spec, shape, flags.seed, flags.keys);
}

std::string printable(const std::string& name) {
  return std::ranges::any_of(name, [](unsigned char c) { return c < ' '; }) ? detail::in_quotes(name) : name;
}

}  // namespace fusejit::tools
