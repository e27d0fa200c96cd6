#include "runtime/planning/footprint.hpp"

#include "runtime/planning/hardware.hpp"
#include "runtime/spec/shapes.hpp"
#include "runtime/support/integers.hpp"

namespace fusejit::detail {

int bytes_of(const OpSpec& spec, RoleSet roles) {
  int bytes = 0;
  for (const Role role : spec.tensors.among(roles)) bytes += static_cast<int>(size_of(dtype_of(spec, role)));
  return bytes;
}

int moved_bytes(const OpSpec& spec) { return bytes_of(spec, kFullSize) + (spec.gated ? bytes_of(spec, kAsX) : 0); }

Footprint footprint(const OpSpec& spec, const Plan& plan) {
  const auto registers = [](std::int64_t bytes) { return static_cast<int>(divide_up(bytes, kRegisterBytes)); };
  const int values = plan.pack * (spec.gated ? 2 : 1);
  const int streams = registers(values * bytes_of(spec, kStreams));
  const int results =
      plan.pipeline.reduces_results() ? registers(plan.pack * static_cast<int>(size_of(spec.real_dtype()))) : 0;
  const int angles = spec.rope ? registers(rotation_of(spec).angles_in(plan.pack) * bytes_of(spec, kAngles)) : 0;
  return {
      .lazy = std::max({2 * streams, registers(plan.held_pack_bytes), results}),
      .eager = std::max(streams, results) + registers(values * bytes_of(spec, kParameters | kModulations)) + angles};
}

}  // namespace fusejit::detail
