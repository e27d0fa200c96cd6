// The kernel and the grid of one launch. This is where the sizes of a launch and of the GPU come in. It may run on
// every launch, so it is plain arithmetic.
#pragma once

#include <cstddef>
#include <cstdint>
#include <fusejit/common/arguments.cuh>

#include "runtime/planning/hardware.hpp"
#include "runtime/planning/plan.hpp"
#include "runtime/spec/shapes.hpp"

namespace fusejit::detail {

struct Geometry {
  std::int64_t blocks = 0;
  int threads = 0;
  int shared_bytes = 0;
  int cluster = 1;
  int kernel = 0;                 // its index in the plan
  std::size_t signal_bytes = 0;   // at the start of a cooperative launch's scratch memory
  std::size_t mailbox_bytes = 0;  // of scratch memory

  [[nodiscard]] std::size_t scratch_bytes() const;
};

// Of each region of shared memory, which suits any part, normalizer or pack.
inline constexpr int kSharedAlignment = 32;
inline constexpr std::size_t kScratchAlignment = kCacheLineBytes;

kernels::Divisor make_divisor(std::int64_t value);

// Picks one of the plan's kernels, and fills in the sizes in `args`. `sizes` are y's, and `aligned` is about the
// addresses and strides.
Geometry make_geometry(const Plan& plan, const Sizes& sizes, bool aligned, const Capacity& capacity,
                       kernels::Arguments& args);

// About as many blocks as the GPU holds at once. None for a cooperative launch, which prefetching only slows.
std::uint32_t first_wave(const Geometry& geometry, kernels::Link link, const Capacity& capacity);

}  // namespace fusejit::detail
