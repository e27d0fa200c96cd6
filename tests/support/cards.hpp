// A card of each architecture, with the limits that NVIDIA's programming guide gives for it.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

#include "runtime/planning/hardware.hpp"

namespace fusejit::tests {

// As an H100 reports itself.
inline constexpr detail::Capacity kH100{
    132, 233472, 232448, 2, {0, 132, 66, 39, 30, 22, 17, 15, 15, 9, 7, 7, 7, 7, 7, 7, 7}};

struct Demand {
  std::int64_t blocks = 0;
  int threads = 0;
  int shared_bytes = 0;
  int cluster = 1;
  bool cooperative = false;
};

struct Card {
  const char* name;
  int sm;
  int sms;
  int threads_per_sm;
  int shared_per_sm;
  int shared_per_block;  // the rest of an SM's is what the driver takes for each block
  int largest_cluster = 1;

  // Empty if the launch can start. An SM's registers hold `blocks_by_registers` of the kernel's blocks.
  [[nodiscard]] std::string_view objection_to(const Demand& launch, int blocks_by_registers) const {
    if (launch.blocks < 1 || launch.blocks > INT32_MAX) return "a bad number of blocks";
    if (launch.threads < 1 || launch.threads > 1024) return "a bad number of threads";
    if (launch.shared_bytes > shared_per_block) return "too much shared memory";
    if (launch.cluster > largest_cluster || launch.blocks % launch.cluster != 0) return "a bad cluster";
    const int taken = launch.shared_bytes + shared_per_sm - shared_per_block;
    const int resident =
        std::min({blocks_by_registers, threads_per_sm / launch.threads, shared_per_sm / std::max(taken, 1)});
    return launch.cooperative && launch.blocks > std::int64_t{resident} * sms ? "too many cooperative blocks" : "";
  }
};

inline constexpr std::array kCards{
    Card{"T4", 75, 40, 1024, 64 << 10, 64 << 10},
    Card{"A100", 80, 108, 2048, 164 << 10, 163 << 10},
    Card{"A10", 86, 72, 1536, 100 << 10, 99 << 10},
    Card{"L4", 89, 58, 1536, 100 << 10, 99 << 10},
    Card{"H100", 90, 132, 2048, 228 << 10, 227 << 10, 16},
    Card{"B200", 100, 148, 2048, 228 << 10, 227 << 10, 16},
    Card{"RTX 5090", 120, 170, 1536, 100 << 10, 99 << 10, 8},
};

}  // namespace fusejit::tests
