// What the host hands to the kernels of sample, and the shared memory that they need. pick_tokens.cuh explains the
// terms.
#pragma once

#include <fusejit/common/arguments.cuh>

namespace fusejit::kernels {

// The tensors of the settings have no address where the op lacks them, and the numbers then hold for every row.
struct SampleArguments {
  Divisor members;           // of a team
  Divisor groups_in_member;  // kGroups / members
  Divisor trips;             // the most packs that a thread has
  u32 width;
  u8 leading_divisions;  // these two are as in Arguments
  bool release_successor;
  bool wide_top_k;  // row_top_k is int64
  float temperature;
  u32 top_k;
  float top_p;
  float min_p;
  Array<Divisor, kLeadingAxes - 1> leading_sizes;
  Matrix x;
  Matrix y;
  Matrix uniform;
  Matrix row_temperature;
  Matrix row_top_k;
  Matrix row_top_p;
  Matrix row_min_p;
};

namespace sample {

inline constexpr int kPackBytes = 16;
inline constexpr int kBatch = 4;  // the loads that a thread has in flight
inline constexpr int kMostMembers = 16;
inline constexpr int kMostThreads = 1024;
inline constexpr int kGroups = 256;
inline constexpr int kMostListed = 512;
inline constexpr int kParts = 2 * kWarp;  // the bins of a histogram, and the cells of a bin
inline constexpr int kCellBits = 12;
inline constexpr int kCells = 1 << kCellBits;
static_assert(kCells == kParts * kParts);
inline constexpr int kMostRounds = 1 + (32 + kCellBits - 1) / kCellBits;  // of a search
// One for the groups, two for the shortlist, two for each round of two searches, and one for the draw.
inline constexpr int kExchanges = 4 + 2 * 2 * kMostRounds;

// A logit, as its order, and where it is.
struct alignas(8) Found {
  int order;
  int place;
};

// All that the argmax needs.
struct PeakMemory {
  Array<u64, kExchanges> signals;
  Array<Found, kWarp> of_warps;
  Array<Found, kMostMembers> of_members;
};

struct ShortlistMemory {
  Array<int, kMostThreads> owners;  // the threads that have a logit to list
  Array<Found, kMostListed> own;
  Array<Found, kMostListed> all;  // in the team's first member, as are the weights
  Array<u32, kMostListed> after_top_k;
  Array<u32, kMostListed> kept;
};

struct HistogramMemory {
  Array<u32, kCells> cells;
  Array<u32, kCells> carries;  // out of each cell, since shared memory has no quick atomics for 64 bits
};

struct alignas(16) TwoSums {
  u64 first;
  u64 second;
};

// The bin or the cell in which a running sum reaches its goal.
struct Crossing {
  u64 goal;  // less the earlier parts
  u64 sum;   // of this part
  int part;
};

// The pairs are for the bins, and then for one bin's cells.
struct SearchMemory {
  Array<Array<Array<TwoSums, kWarp>, kMostMembers>, 2> inboxes;
  Array<Crossing, 2> crossings;
  Array<u64, kParts> bins;  // this member's
};

struct Memory {
  PeakMemory peak;
  Array<int, kGroups> own_groups;
  Array<int, kGroups> groups;
  float bound;
  u32 owners;
  u32 listed;
  Array<int, kMostMembers> listed_by_members;
  SearchMemory search;
  Array<u64, kMostMembers> member_weights;
  Array<Array<u64, kWarp>, 2> warp_weights;
  union alignas(16) {
    ShortlistMemory shortlist;
    HistogramMemory histogram;
  };
};

}  // namespace sample
}  // namespace fusejit::kernels
