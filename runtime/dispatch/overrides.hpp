// The scalars that a launch gives in place of its spec's.
#pragma once

#include "runtime/spec/scalars.hpp"

namespace fusejit::detail {

inline bool overrides_scalars(const LaunchArgs& args) {
  return args.eps || args.residual_alpha || args.weight_offset || args.multiplier || args.min || args.max ||
         !args.scalars.empty() || args.gate_limit || args.up_offset;
}

// `scalars` are the spec's. Throws ArgumentError.
Scalars overridden_scalars(const OpSpec& spec, Scalars scalars, const LaunchArgs& args);

}  // namespace fusejit::detail
