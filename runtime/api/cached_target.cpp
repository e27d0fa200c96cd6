#include "runtime/api/cached_target.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "runtime/compiling/acquire.hpp"
#include "runtime/compiling/compiler.hpp"
#include "runtime/planning/render.hpp"

namespace fusejit::detail {

Target cached_target(const Entry& entry, Target target, const Settings& settings, Monitor& monitor) {
  const auto is_stored = [&](const Program& program) { return settings.store.has(Key(program).whole); };
  const auto serves = [&](Target tried) {
    return std::ranges::all_of(render_all(entry, tried, settings.tuning), [&](const Program& program) {
      const Lookup found = look_up(Key(program), settings.store);
      return found.binary && runs_on_later_targets(program, *found.binary);
    });
  };
  const std::vector<Target> lower = lower_targets(target);
  // A damaged entry for the target itself is to be reported, and not worked around.
  if (lower.empty() || std::ranges::all_of(render_all(entry, target, settings.tuning), is_stored)) return target;
  const auto nearest = std::ranges::find_if(lower, serves);
  if (nearest == lower.end()) return target;
  monitor.log(LogLevel::info, fmt::format("{} is not cached for {}, and takes the kernels for {}", describe(entry),
                                          target.name(), nearest->name()));
  return *nearest;
}

}  // namespace fusejit::detail
