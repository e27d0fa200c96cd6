// The kernel and the grid of one launch. This is where the sizes of a launch and of the GPU come in. It may be worked
// out on every launch, so it is plain arithmetic.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <fusejit/common/arguments.cuh>

#include "runtime/planning/hardware.hpp"
#include "runtime/support/integers.hpp"

namespace fusejit::detail {

inline constexpr std::size_t kScratchAlignment = kCacheLineBytes;

struct Geometry {
  int kernel = 0;  // its number in the plan
  int threads = 0;
  std::int64_t blocks = 0;
  int shared_bytes = 0;
  int cluster = 1;
  std::size_t scratch_bytes = 0;  // with room to align it
  int launches = 1;               // of this kernel, one after another
  bool cooperative = false;
  bool may_forgo_scratch = false;  // the scratch memory only saves time, and programs may rely on needing none
};

inline kernels::Divisor make_divisor(std::int64_t value) {
  __extension__ using Wide = unsigned __int128;
  const int shift = value <= 1 ? 0 : floor_log2(value - 1) + 1;
  const bool needs_division = value > 0 && value != std::int64_t{1} << shift;
  const auto below = needs_division
                         ? static_cast<std::uint64_t>((Wide{1} << (63 + shift)) / static_cast<std::uint64_t>(value))
                         : std::uint64_t{1} << 63;
  return {value, below + 1, static_cast<std::uint32_t>(below >> 32) + 1, static_cast<std::uint32_t>(shift)};
}

// About as many blocks as the GPU holds at once. None for a cooperative launch, which prefetching only slows.
inline std::uint32_t first_wave(const Geometry& geometry, const Capacity& capacity) {
  if (geometry.cooperative) return 0;
  return capacity.sms *
         std::min(kMostThreadsPerSm / geometry.threads, capacity.shared_per_sm / (geometry.shared_bytes + 1));
}

}  // namespace fusejit::detail
