// How the blocks of the wide_row and columns schedules are formed into teams, and how they divide shared memory.
#pragma once

#include "runtime/ops/rows/schedules.hpp"

namespace fusejit::detail::rows {

constexpr bool uses_scratch(kernels::Link link) {
  return link == kernels::Link::grid || link == kernels::Link::launches;
}

// What teams are formed for.
struct Work {
  std::int64_t units = 0;
  std::int64_t unit_bytes = 0;  // to hold between passes
  int mailbox_bytes = 0;        // the parts that a member posts in one exchange
  int local_mailboxes = 0;      // for each member, when they are in shared memory
  int part_bytes = 0;           // of shared memory for each warp and one spare thread, to reduce within the block
  int normalizer_bytes = 0;     // of shared memory, for the results of all groups of a tile

  [[nodiscard]] std::int64_t bytes_per_sm(const Capacity& capacity) const { return units * unit_bytes / capacity.sms; }
  // Whether the units take more than all of the GPU's shared memory.
  [[nodiscard]] bool is_large(const Capacity& capacity) const {
    return bytes_per_sm(capacity) > capacity.shared_per_sm;
  }
};

struct Teams {
  kernels::Link link = kernels::Link::none;
  std::int64_t members = 1;  // blocks in each team
  std::int64_t count = 0;
  int blocks_per_sm = 1;  // that must have room
  int spared_shared = 0;  // bytes that they leave to each SM's L1 cache
  int most_threads = 0;
  int trips = fit::kFewTrips;  // that a thread should make
  std::int64_t cost = 0;       // of a cooperative launch: see grid_cost()
};

// The bytes that a block has left for held packs.
std::int64_t room_to_hold(const Work& work, const Teams& teams, const Capacity& capacity);

// `wanted`, or fewer if the kernel or the room for their parts allows no more.
int most_threads(const Plan& plan, const KernelPlan& kernel, const Work& work, int wanted);

// An SM for each block, and as many blocks as that allows.
std::optional<Teams> one_wave(const Plan& plan, const KernelPlan& kernel, const Work& work, const Capacity& capacity);

// Several blocks on each SM, so that some read while others write.
Teams many_waves(const Plan& plan, const KernelPlan& kernel, const Work& work, const Capacity& capacity,
                 std::int64_t slice_bytes, int largest_cluster);

// As many_waves(), with slices that suit the tensor, or nothing if no cluster can hold a unit.
std::optional<Teams> many_waves_that_fit(const Plan& plan, const KernelPlan& kernel, const Work& work,
                                         const Capacity& capacity);

// Teams that meet in scratch memory. A tensor that stays in L2 is cheapest to read twice, in two launches.
// A larger one is read once, by all the blocks that can be resident, in as many teams as can each hold a unit.
// Without scratch memory, each unit gets one cluster, which reads again what it cannot hold.
Teams scratch_teams(const Plan& plan, const KernelPlan& kernel, const Work& work, const Capacity& capacity);

// For a block's `packs`, and no fewer than `least` if the teams allow it.
int threads_for(const Plan& plan, const Teams& teams, std::int64_t packs, std::int64_t least);

// In scratch memory, where a cooperative launch has its signals first.
std::int64_t mailboxes_offset(const Geometry& geometry, const kernels::TeamArguments& team);

// Fills in the rest of `team`, which already has its `trips`.
Geometry lay_out(const Plan& plan, const KernelPlan& kernel, const Work& work, const Teams& teams, int threads,
                 const Capacity& capacity, kernels::TeamArguments& team);

}  // namespace fusejit::detail::rows
