#include "runtime/dispatch/overrides.hpp"

#include <algorithm>

#include "runtime/dispatch/checks.hpp"
#include "runtime/support/text.hpp"

namespace fusejit::detail {

[[gnu::noinline]] Scalars overridden_scalars(const OpSpec& spec, Scalars scalars, const LaunchArgs& args) {
  const auto take = [&](std::string_view name, const std::optional<double>& value, double& into, bool applies) {
    if (!value) return;
    if (!applies) refuse_argument(name, "was given; it does not apply to this op");
    into = *value;
  };
  const bool fixed = spec.scales_each(ScaleSpan::tensor);
  take("eps", args.eps, scalars.eps, spec.normalizes());
  take("residual_alpha", args.residual_alpha, scalars.residual_alpha, spec.has(Role::residual));
  take("weight_offset", args.weight_offset, scalars.weight_offset, spec.has_weights());
  take("multiplier", args.multiplier, scalars.multiplier, fixed && !spec.has(Role::static_scale));
  take("min", args.min, scalars.min, fixed);
  take("max", args.max, scalars.max, fixed);
  if ((args.gate_limit || args.up_offset) && !spec.clamps_gate()) {
    refuse_argument(args.gate_limit ? "gate_limit" : "up_offset",
                    "was given; the op was made without a gate_limit or an up_offset");
  }
  take("gate_limit", args.gate_limit, scalars.gate_limit, true);
  take("up_offset", args.up_offset, scalars.up_offset, true);
  for (const auto& [name, value] : args.scalars) {
    if (!spec.epilogue) refuse_argument("scalars", "were given; the op has no epilogue");
    const auto& known = spec.epilogue->scalars;
    const auto found =
        std::ranges::find(known, name, [](const auto& scalar) { return std::string_view(scalar.first); });
    if (found == known.end()) {
      refuse_argument("scalars", "has {}; the epilogue declares no such scalar", in_quotes(name));
    }
    scalars.epilogue[static_cast<int>(std::distance(known.begin(), found))] = value;
  }
  if (const auto fault = find_fault(spec, scalars)) refuse_argument(fault->key, "{}", fault->problem);
  return scalars;
}

}  // namespace fusejit::detail
