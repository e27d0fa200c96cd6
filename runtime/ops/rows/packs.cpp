// How many elements a thread of an op's kernels moves at once, and what they cost.
#include <numeric>

#include "runtime/ops/rows/schedules.hpp"
#include "runtime/spec/rope.hpp"

namespace fusejit::detail::rows {
namespace {

// Whether a 16-bit op is faster with packs that take two loads.
bool gains_from_double_pack(const OpSpec& spec, const Plan& plan, std::int64_t line) {
  const int size = plan.x_bytes;
  const bool light = !combines(spec) && bytes_of(spec, kStreams) <= 2 * size && bytes_of(spec, kParameters) <= 2 * size;
  // A thread that waits for a position, and then for its angles, needs more of x in flight meanwhile. One of
  // elementwise needs more values to make up for finding its angles.
  if (spec.has(Role::positions) || (spec.rope && !plan.pipeline.reduces())) {
    return size == 2 && light && bytes_of(spec, {Role::y}) <= size;
  }
  if (size != 2 || !light || !over_trailing_axes(spec) || line % (2 * kAccessBytes / size) != 0) return false;
  // Codes take one byte, so their stores become as wide as the loads. Any other output would take two stores that
  // each write half of every sector.
  return bytes_of(spec, kOutputs.among(kFullSize)) < size;
}

int choose_pack(const OpSpec& spec, const Plan& plan, std::int64_t line, int narrowest_bytes) {
  const int size = plan.x_bytes;
  if (gains_from_double_pack(spec, plan, line)) {
    // With nothing to do but round to fp4, a thread takes all the values that share a scale, and its store is whole.
    const bool only_rounds = spec.writes_fp4() && !plan.pipeline.reduces() && !spec.gated &&
                             spec.tensors.among(kFullSize | kParameters | kModulations | kAngles).count() == 2;
    return std::max(2 * kAccessBytes / size, only_rounds ? spec.scale_group() : 0);
  }
  const int widest = kAccessBytes / std::max(size, bytes_of(spec, {Role::y}));
  if (spec.scale_group() != 0) return std::max(widest, spec.shortest_pack());
  if (line == 0) return widest;
  const auto dividing = static_cast<int>(std::gcd<std::int64_t>(line, widest));
  if (dividing * size >= narrowest_bytes) return dividing;
  return static_cast<int>(std::min<std::int64_t>(widest, power_of_two_above(line)));
}

// The pack that is nearest to `preferred` among those that the rotation allows.
int pack_for_rope(const OpSpec& spec, int preferred) {
  const Rotation rotation = rotation_of(spec);
  const int pack = rotation.longest_pack(preferred);
  return rope_allows_pack(spec, pack) ? pack : rotation.longest_pack(2 * pack);
}

}  // namespace

void set_pack(const OpSpec& spec, Plan& plan, std::int64_t line, int narrowest_bytes) {
  plan.pack = plan.choice.pack_size != 0 ? plan.choice.pack_size : choose_pack(spec, plan, line, narrowest_bytes);
  if (spec.rope) plan.pack = pack_for_rope(spec, plan.pack);
  const int bytes = plan.pack * static_cast<int>(size_of(plan.pipeline.held));
  plan.held_pack_bytes = std::max(bytes, kRegisterBytes) * (spec.gated ? 2 : 1);
  plan.min_lanes = std::max(spec.scale_group() / plan.pack, 1);
  if (!spec.rope) return;
  const int lanes = rotation_of(spec).lanes_for_pairs(plan.pack);
  plan.reordered = lanes == 0;
  plan.min_lanes = std::max(plan.min_lanes, plan.reordered ? 2 : lanes);
}

int bytes_of(const OpSpec& spec, RoleSet roles) {
  int bytes = 0;
  for (const Role role : spec.tensors) {
    // A broadcast operand counts among the modulations, and one for each row is too small to count.
    const OperandKind kind = operand_kind(spec, role);
    const bool counts = kind != OperandKind::per_row && roles.has(kind == OperandKind::full ? role : Role::mod_scale);
    if (counts) bytes += static_cast<int>(size_of(dtype_of(spec, role)));
  }
  return bytes;
}

int moved_bytes(const OpSpec& spec, RoleSet roles) {
  return bytes_of(spec, roles) + (spec.gated ? bytes_of(spec, roles.among(kAsX)) : 0);
}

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

}  // namespace fusejit::detail::rows
