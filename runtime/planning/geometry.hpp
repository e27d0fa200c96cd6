// The grid of one launch. This is where the sizes of a launch and of the GPU come in. It runs on every
// launch, so it is plain arithmetic.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "runtime/planning/plan.hpp"
#include "runtime/spec/shapes.hpp"

namespace fusejit::detail {

inline constexpr int kLargestCluster = 16;

// What differs between GPUs of one architecture.
struct Capacity {
  int sms = 0;
  int shared_per_sm = 0;
  int shared_per_block = 0;
  // For the team schedules: how many of the op's largest blocks fit in an SM's registers, in every variant, and
  // how many clusters of each size fit on the GPU with an SM for each block.
  int blocks_per_sm = 1;
  std::array<int, kLargestCluster + 1> clusters{};
};

struct Geometry {
  std::int64_t blocks = 0;
  int threads = 0;
  int shared_bytes = 0;
  int cluster = 1;
  std::size_t signal_bytes = 0;   // at the start of a cooperative launch's scratch memory
  std::size_t mailbox_bytes = 0;  // of scratch memory

  [[nodiscard]] std::size_t scratch_bytes() const;
};

inline constexpr std::size_t kScratchAlignment = 128;

kernels::Divisor make_divisor(std::int64_t value);

// `aligned` is about the addresses and strides.
Use choose_use(const Plan& plan, const Sizes& sizes, bool aligned, const Capacity& capacity);

// The resident variant where it can take the place of the aligned one, in the grid made for that; otherwise `use`.
inline Use prefer_resident(const Plan& plan, Use use, const kernels::TeamArguments& team) {
  if (use != Use::aligned || !plan.variant(Use::resident)) return use;
  return team.link != kernels::Link::grid && team.held_steps >= team.steps ? Use::resident : use;
}

// About as many blocks as the GPU holds at once. None for a cooperative launch, which prefetching only slows.
std::uint32_t first_wave(const Geometry& geometry, const Capacity& capacity);

// Also fills in the sizes in `args`. `sizes` are y's.
Geometry make_geometry(const Plan& plan, Use use, const Sizes& sizes, const Capacity& capacity,
                       kernels::Arguments& args);

}  // namespace fusejit::detail
