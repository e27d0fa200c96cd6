// What the flags pick from a config.
#pragma once

#include <vector>

#include "runtime/api/state.hpp"
#include "tools/commands/commands.hpp"
#include "tools/reference/random_inputs.hpp"

namespace fusejit::tools {

// Those with one of these names or patterns, or all if there is none.
std::vector<detail::Entry> pick_entries(const detail::Config& config, const std::vector<std::string>& patterns);

class Selection {
 public:
  // Without a config, it has only the settings.
  explicit Selection(const Flags& flags, bool reads_tuning = true);

  [[nodiscard]] const detail::Config& config() const { return config_; }
  [[nodiscard]] const detail::Origin& origin() const { return origin_; }
  [[nodiscard]] const cache::Store& store() const { return origin_.settings->store; }
  [[nodiscard]] const detail::Tuning& tuning() const { return origin_.settings->tuning; }
  [[nodiscard]] const std::vector<detail::Entry>& entries() const { return entries_; }
  [[nodiscard]] Counters counters() const { return origin_.runtime->monitor.counters(); }

  // The entries that are built-in ops. Says so if it leaves out any template kernel, whose arguments
  // only its author knows.
  [[nodiscard]] std::vector<OpSpec> specs(std::ostream& notes) const;

  // In the current context.
  [[nodiscard]] std::vector<Op> create(const std::vector<OpSpec>& specs) const;

 private:
  detail::Config config_;
  detail::Origin origin_;
  std::vector<detail::Entry> entries_;
};

HostTensors random_inputs_for(const OpSpec& spec, const Flags& flags);

// Names with control characters are quoted.
std::string printable(const std::string& name);

}  // namespace fusejit::tools
