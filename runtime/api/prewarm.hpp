#pragma once

#include <fusejit/runtime.hpp>
#include <span>

#include "runtime/spec/config.hpp"
#include "runtime/spec/settings.hpp"
#include "runtime/support/monitor.hpp"

namespace fusejit::detail {

// The named targets, or else the config's, or else those of the GPUs present, each once. Throws ConfigError.
std::vector<Target> choose_targets(const std::vector<std::string>& named, const Config& config);

// Returns only if every kernel of the config is in the store afterwards, unless `options.check` is set.
PrewarmReport prewarm(const Config& config, std::span<const Target> targets, const Settings& settings,
                      const PrewarmOptions& options, Monitor& monitor);

}  // namespace fusejit::detail
