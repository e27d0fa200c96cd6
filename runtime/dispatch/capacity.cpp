#include "runtime/dispatch/capacity.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <limits>

#include "runtime/driver/function.hpp"

namespace fusejit::detail {
namespace {

// In the current context.
void count_clusters(CUfunction function, int largest, Capacity& capacity) {
  capacity.clusters[1] = capacity.sms;
  for (int size = 2; size <= largest; ++size) {
    capacity.clusters[size] = clusters_that_fit(function, size, capacity.shared_per_block);
  }
}

}  // namespace

Capacities::Capacities(const OpPlan& plan, const Functions& functions, const Device& device, const Choice& choice,
                       Target target)
    : own_{device.sms, device.shared_per_sm, device.shared_per_block}, probe_(functions[0]) {
  if (plan.least_shared_bytes > device.shared_per_block) {
    throw ConfigError(
        fmt::format("with {}, a block needs up to {} bytes of shared memory, and the {} has {}; choose a smaller "
                    "block_size or pack_size",
                    to_string(choice), plan.least_shared_bytes, device.name, device.shared_per_block));
  }
  for (const KernelSource& kernel : plan.kernels) largest_cluster_ = std::max(largest_cluster_, kernel.largest_cluster);
  if (!matter()) return;
  if (!target.has_clusters()) largest_cluster_ = 1;
  own_.blocks_per_sm = std::numeric_limits<int>::max();
  for (std::size_t i = 0; i < functions.size(); ++i) {
    const KernelSource& kernel = plan.kernels[i];
    if (target.has_clusters() && kernel.largest_cluster > kPortableCluster) allow_large_clusters(functions[i]);
    if (kernel.fills_sms) own_.blocks_per_sm = std::min(own_.blocks_per_sm, blocks_per_sm(functions[i], kernel.block));
  }
  count_clusters(probe_, largest_cluster_, own_);
  known_ = std::make_unique<Known>();
}

Capacity Capacities::of(CUcontext context) const {
  if (context == nullptr) return own_.for_lone_blocks();
  const ContextId tag = id_of(context) + 1;
  for (std::size_t i = 0; i < known_->tags.size(); ++i) {
    if (known_->tags[i].load(std::memory_order_acquire) == tag) return known_->capacities[i];
  }
  const ContextScope scope(context);
  Capacity capacity = own_;
  capacity.sms = sms_of(context).value_or(own_.sms);
  count_clusters(probe_, largest_cluster_, capacity);
  if (const std::size_t i = known_->claimed.fetch_add(1, std::memory_order_relaxed); i < known_->tags.size()) {
    known_->capacities[i] = capacity;
    known_->tags[i].store(tag, std::memory_order_release);
  }
  return capacity;
}

}  // namespace fusejit::detail
