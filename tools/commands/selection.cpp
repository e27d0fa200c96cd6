#include "tools/commands/selection.hpp"

#include <fnmatch.h>

#include <algorithm>

#include "runtime/dispatch/checks.hpp"
#include "runtime/support/errors.hpp"

namespace fusejit::tools {

using detail::Entry;

Selection::Selection(const Flags& flags, bool reads_tuning) {
  origin_.runtime = std::make_shared<detail::RuntimeState>(flags.runtime_options());
  if (!flags.config.empty()) config_ = detail::read_config(flags.config, origin_.runtime->templates());
  RuntimeOptions options = origin_.runtime->options(config_.settings);
  if (!reads_tuning) options.tuning.reset();
  origin_.settings = std::make_shared<detail::Settings>(detail::resolve_settings(options));

  std::vector<bool> picked(config_.entries.size(), flags.ops.empty());
  for (const std::string& wanted : flags.ops) {
    // A name may hold any character, so it is a pattern only if no op has it.
    const bool is_name = std::ranges::find(config_.entries, wanted, detail::entry_name) != config_.entries.end();
    bool found = false;
    for (std::size_t i = 0; i < picked.size(); ++i) {
      const std::string& name = entry_name(config_.entries[i]);
      if (is_name ? name == wanted : ::fnmatch(wanted.c_str(), name.c_str(), 0) == 0) picked[i] = found = true;
    }
    if (!found) entries_.push_back(config_.entry(wanted));  // throws, with a suggestion
  }
  for (std::size_t i = 0; i < picked.size(); ++i) {
    if (picked[i]) entries_.push_back(config_.entries[i]);
  }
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
  const Dims shape = with_dynamic_sizes(spec.shape, flags.dynamic_size);
  detail::within(describe(spec), [&] { check_x_shape(spec, shape); });
  return random_inputs(spec, shape, flags.seed);
}

std::string printable(const std::string& name) {
  return std::ranges::any_of(name, [](unsigned char c) { return c < ' '; }) ? detail::in_quotes(name) : name;
}

}  // namespace fusejit::tools
