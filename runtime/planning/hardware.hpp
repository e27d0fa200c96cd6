// Facts and limits of NVIDIA's GPUs. Breaking a limit fails a launch, whereas a family's fitted numbers only
// change its speed.
#pragma once

#include <array>
#include <fusejit/basics.cuh>

namespace fusejit::detail {

inline constexpr int kRegisterBytes = 4;
inline constexpr int kAccessBytes = 16;  // the widest load or store that every target has
inline constexpr int kSectorBytes = 32;  // the least that moves between an SM and L2
using kernels::kCacheLineBytes;

inline constexpr int kMostThreadsPerSm = 2048;
inline constexpr int kPortableSharedBytes = 48 << 10;  // that a block may have on every GPU
inline constexpr int kReservedSharedBytes = 1024;      // the driver's, in each block
inline constexpr int kPortableCluster = 8;             // blocks, on every GPU that has clusters
inline constexpr int kLargestCluster = 16;

// What differs between GPUs of one architecture, and between parts of one GPU.
struct Capacity {
  int sms = 0;
  int shared_per_sm = 0;
  int shared_per_block = 0;
  // For the team schedules: how many of the op's largest blocks fit in an SM's registers, in every variant, and
  // how many clusters of each size fit on the GPU with an SM for each block.
  int blocks_per_sm = 1;
  std::array<int, kLargestCluster + 1> clusters{};
  bool has_scratch = true;

  // What a block may have so that one of the next kernel's fits beside it.
  [[nodiscard]] int shared_for_half_an_sm() const { return shared_per_sm / 2 - kReservedSharedBytes; }

  [[nodiscard]] Capacity without_scratch() const {
    return {sms, shared_per_sm, shared_per_block, blocks_per_sm, clusters, false};
  }

  // Every launch that is planned for this fits, however few SMs there really are: no block waits for another.
  [[nodiscard]] Capacity for_lone_blocks() const {
    return {sms, shared_per_sm, shared_per_block, blocks_per_sm, {0, sms}, false};
  }
};

}  // namespace fusejit::detail
