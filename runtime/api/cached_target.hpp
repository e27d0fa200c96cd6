#pragma once

#include "runtime/spec/config.hpp"
#include "runtime/spec/settings.hpp"
#include "runtime/support/monitor.hpp"

namespace fusejit::detail {

// Whose kernels serve the entry on a GPU of `target`, in a process that cannot compile. That is `target`, unless the
// cache lacks one of its kernels and has all those of one of its lower_targets(), which is logged. An op's kernels
// never come from two targets, whose plans may differ.
Target cached_target(const Entry& entry, Target target, const Settings& settings, Monitor& monitor);

}  // namespace fusejit::detail
