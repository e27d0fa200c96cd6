#include "runtime/planning/heads_plan.hpp"

#include <numeric>

#include "runtime/planning/footprint.hpp"
#include "runtime/planning/h100_fit.hpp"
#include "runtime/planning/hardware.hpp"
#include "runtime/support/integers.hpp"

namespace fusejit::detail {

// heads.cuh explains couples.
void plan_heads(const OpSpec& spec, Plan& plan, const Sizes& sizes) {
  plan.width = sizes.channels;
  const int widest = plan.choice.pack_size != 0 ? plan.choice.pack_size : kAccessBytes / bytes_of(spec, {Role::x});
  plan.pack = static_cast<int>(std::gcd<std::int64_t>(widest, plan.width / 2));
  if (spec.rope) {
    const Rotation rotation = rotation_of(spec);
    plan.pack = static_cast<int>(std::gcd(std::gcd<std::int64_t>(plan.pack, rotation.dims / 2), rotation.offset));
  }
  const std::int64_t couples = plan.width / 2 / plan.pack;
  const auto threads = static_cast<int>(power_of_two_above(std::min<std::int64_t>(couples, kernels::kWarp)));
  KernelPlan kernel{.schedule = Schedule::heads,
                    .block = plan.block_or(h100::kHeadsBlock),
                    .packs = 1,
                    .rows = {.width = plan.width, .threads = threads},
                    .aligned = plan.pack == 1};
  plan.kernels.push_back(kernel);
  if (kernel.aligned) return;
  kernel.aligned = true;
  kernel.variant = Variant::few_rows;
  plan.kernels.push_back(kernel);
  kernel.variant = Variant::aligned;
  kernel.rows.rounds = h100::kHeadsInShare;
  kernel.min_blocks = h100::kHeadsThreadsPerSm / kernel.block;
  plan.kernels.push_back(kernel);
}

}  // namespace fusejit::detail
