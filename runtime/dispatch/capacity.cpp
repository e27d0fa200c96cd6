#include "runtime/dispatch/capacity.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <limits>

#include "runtime/driver/function.hpp"
#include "runtime/planning/columns_geometry.hpp"

namespace fusejit::detail {
namespace {

// In the current context.
void count_clusters(const Plan& plan, const Functions& functions, Capacity& capacity) {
  capacity.clusters[1] = capacity.sms;
  const int largest = plan.general().has_teams() ? kLargestCluster : kPortableCluster;
  for (int size = 2; plan.target.has_clusters() && size <= largest; ++size) {
    capacity.clusters[size] = clusters_that_fit(functions[0], size, capacity.shared_per_block);
  }
}

}  // namespace

Capacity measure_capacity(const Plan& plan, const Functions& functions, const Device& device) {
  Capacity capacity{device.sms, device.shared_per_sm, device.shared_per_block};
  if (!plan.joins_blocks()) return capacity;
  if (const int needed = shared_bytes_to_reduce(plan); needed > device.shared_per_block) {
    throw ConfigError(
        fmt::format("with {}, a block needs up to {} bytes of shared memory, and the {} has {}; choose a smaller "
                    "block_size or pack_size",
                    to_string(plan.choice), needed, device.name, device.shared_per_block));
  }
  capacity.blocks_per_sm = std::numeric_limits<int>::max();
  for (std::size_t i = 0; i < functions.size(); ++i) {
    if (!plan.kernels[i].has_teams()) continue;
    if (plan.target.has_clusters()) allow_large_clusters(functions[i]);
    if (plan.kernels[i].folds_pixels) continue;  // it is given one block on each SM
    capacity.blocks_per_sm = std::min(capacity.blocks_per_sm, blocks_per_sm(functions[i], plan.general().block));
  }
  count_clusters(plan, functions, capacity);
  return capacity;
}

Capacity OtherCapacities::of(CUcontext context, const Plan& plan, const Functions& functions, const Capacity& own) {
  if (context == nullptr) return own.for_lone_blocks();
  const ContextId id = id_of(context);
  if (const Capacity* known = known_.find(id, id + 1)) return *known;
  const ContextScope scope(context);
  Capacity capacity = own;
  capacity.sms = sms_of(context).value_or(own.sms);
  count_clusters(plan, functions, capacity);
  known_.keep(id, id + 1, capacity);
  return capacity;
}

}  // namespace fusejit::detail
