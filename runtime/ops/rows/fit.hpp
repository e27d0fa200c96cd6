// Every number of this family's planner that came from timings, on an H100 and an H200. Other GPUs use them too. Any
// nearby value gives correct results, though one that reaches a plan changes the kernels, and so perhaps their last
// bits.
#pragma once

namespace fusejit::detail::rows::fit {

// Both cards start about 800 blocks a microsecond, which keeps the H200's memory busy only if each moves this much.
inline constexpr int kLeastBlockBytes = 6144;

// Prefetching ahead.

inline constexpr int kAheadBytesPerSm = 16 << 10;  // about what is in flight from memory; three times that is slower
inline constexpr int kAheadReadPercent = 140;      // of the bytes written, that an op may read
inline constexpr int kLargestShareBytes = 128 << 10;

// Packs.

inline constexpr int kNarrowestAccessBytes = 8;      // below this, shifting whole accesses is faster
inline constexpr int kNarrowestTileAccessBytes = 4;  // channels last, a wide pack's parts take too many registers

// Threads in a block.

inline constexpr int kElementwiseBlock = 128;
inline constexpr int kNarrowRowsBlock = 128;
inline constexpr int kShortGroupsBlock = 128;
inline constexpr int kWidestRowBlock = 512;
inline constexpr int kCombiningThreadsPerSm = 1152;  // which leaves each 56 registers or more
inline constexpr int kTeamBlock = 512;
inline constexpr int kManyWavesBlock = 256;

// The registers that packs may take in a thread of such a block, leaving room for addresses and arithmetic.
constexpr int register_budget(int block) {
  if (block <= 256) return 96;
  return block <= 512 ? 64 : 16;
}

// Elementwise.

inline constexpr int kPacksPerIdleThread = 8;  // a row may leave so few threads of its last chunk idle
inline constexpr int kShortPacks = 4;          // in a thread, where a pack is less than one access

// Rows in registers.

inline constexpr int kOneWarpRowBytes = 4096;  // a row that moves less gets no more than a warp
inline constexpr int kMostRowPacks = 8;        // in a thread
inline constexpr int kMostWantedRowPacks = 5;  // in a thread that could have fewer
// The bytes of streams that a thread should load, to make up for its share of the reduction.
inline constexpr int kThreadBytes = 16;
inline constexpr int kThreadBytesIfCostly = 32;  // with moments to join or angles to load, or in a long row
inline constexpr int kThreadBytesIfRagged = 64;
inline constexpr int kLeastRaggedPacks = 3;
inline constexpr int kLongRowPacks = 256;
inline constexpr int kLeastRowLanes = 4;
inline constexpr int kTinyRowBytes = 48;          // a row with moments below this gets half as many
inline constexpr int kIdlePercentInRows = 10;     // with more idle threads than this, fewer that fit as well win
inline constexpr int kEagerBudgetPercent = 150;   // few rows leave registers to spare
inline constexpr int kFewRowsThreadsPerSm = 512;  // up to here, latency counts for more than occupancy
// One SM takes longer over a wider row than a cluster takes to share it, while the rows leave enough SMs idle.
inline constexpr int kWidestUnspreadRow = 4096;
inline constexpr int kSpreadBlocksPercent = 66;  // of the SMs

// Staged rows.

inline constexpr int kStagedValues = 32;      // that a thread should take of a row
inline constexpr int kMostStagedValues = 64;  // that a tuning may give it
inline constexpr int kStagedBytes = 256;      // of shared memory for a thread
inline constexpr int kStagedBlocksPerSm = 8;  // which leaves a thread 64 registers

// Strips.

inline constexpr int kStripBytes = 128;               // of each line
inline constexpr int kStripThreadBytes = 64;          // of streams or of h; twice that if the block would be too large
inline constexpr int kWidestMomentsStripBlock = 256;  // more threads wait too long at a layer norm's four barriers
inline constexpr int kNarrowestStripBlock = 128;
inline constexpr int kWidestStripBlock = 1024;

// Short groups.

inline constexpr int kLongestShortGroup = 16384;  // values
inline constexpr int kLoneGroupBytes = 4096;      // read and written, from which whole packs are worth a block
inline constexpr int kSpanBytes = 8 << 10;        // that a block should hold
inline constexpr int kMostSpanBytes = 32 << 10;
inline constexpr int kFewGroupsPerSm = 8;
inline constexpr int kValuesPerLane = 32;

// Teams.

inline constexpr int kTeamPacks = 4;  // in a batch
inline constexpr int kTeamBlocksPerSm = 2;
inline constexpr int kRoomyTileBatch = 3;  // packs, from which a channels-last tile needs an SM's registers to itself
// A thread's trips: few where latency counts, and many where the reduction's fixed cost does.
inline constexpr int kFewTrips = 4;
inline constexpr int kSomeTrips = 8;
inline constexpr int kManyBatches = 4;
inline constexpr int kLongestLatencyBoundPack = 4;  // in a ragged line; longer packs are bound by their instructions

inline constexpr int kSliceBytes = 32 << 10;  // for each block, when there are many waves of them
inline constexpr int kSmallestSliceBytes = 8 << 10;
inline constexpr int kLargestEvenSliceBytes = 64 << 10;  // more leaves SMs idle, unless they have this many blocks:
inline constexpr int kEvenBlocksPerSm = 4;
// A row that is only just past a power of two of slices does not halve them.
inline constexpr int kRowSliceBytes = 40 << 10;
inline constexpr int kLargestRowSliceBytes = 52 << 10;  // in the largest cluster; four of them fit on an SM
// A tensor that fits on the chip is cut into about three slices for each SM, within these bounds.
inline constexpr int kSlicesPerSm = 3;
inline constexpr int kLeastOnChipSliceBytes = 10 << 10;
inline constexpr int kMostOnChipSliceBytes = 20 << 10;
// With this much for each SM, small blocks beat one wave of large ones, as the next kernel's can start beside them.
inline constexpr int kSmallBlocksFromBytes = 16 << 10;
inline constexpr int kSmallBlocksUpToBytes = 48 << 10;
// The largest clusters schedule badly, unless they have 2.5 blocks for each SM.
inline constexpr int kLargestClusterBlocksPercent = 250;

inline constexpr int kTwoLaunchBytesPerSm = 160 << 10;  // a tensor that is no larger stays in L2
inline constexpr int kExchangeBytes = 64 << 10;         // what a block could move in the time of a grid's exchange
inline constexpr int kL1ShareDivisor = 7;               // a seventh of shared memory is left for a row's parameters
inline constexpr int kOverflowPercent = 125;            // of what a team can hold, which it may take on
inline constexpr int kLongestRingPercent = 66;          // of a block's slots; the others keep their trips
inline constexpr int kFewTeams = 4;
inline constexpr int kFewerTeamsTried = 8;
inline constexpr int kRereadCostPercent = 50;     // of a first read
inline constexpr int kLoneTeamCostPercent = 110;  // it leaves the memory idle while it meets

inline constexpr int kPrefetchBytesPerSm = 32 << 10;
inline constexpr int kChannelsLastPrefetchBytesPerSm = 64 << 10;  // its tiles take longer to reduce
inline constexpr int kStaggerBytesPerCycle = 10;  // spreads the teams' starts over about two thirds of a unit's time
inline constexpr int kChannelsLastStaggerBytesPerCycle = 7;

// Tiles.

inline constexpr int kWideGroupBytes = 256;  // a channels-last group this wide is read efficiently by itself
// A tile's width in bytes.
inline constexpr int kNarrowTileBytes = 64;
inline constexpr int kTileBytes = 128;
inline constexpr int kScratchTileBytes = 256;
inline constexpr int kWideTileBytes = 512;
inline constexpr int kNarrowerTileCostPercent = 103;  // in a cooperative launch
inline constexpr int kLeastLinesInTrip = 4;
inline constexpr int kMostTilePartBytes = 32 << 10;  // of shared memory, for the parts of a block's threads
inline constexpr int kMostMailboxBytes = 2048;
inline constexpr int kSlicePerMailbox = 96;  // a slice that is fewer times its mailbox spends too long on the exchange
inline constexpr int kAbreastBytes = 8192;   // that a tile of several samples should hold
inline constexpr int kFewTilesPerSm = 8;
// Folding pixels pays from these sizes on.
inline constexpr int kFoldedSampleBytes = 128 << 10;
inline constexpr int kFoldedBytesPerSm = 128 << 10;
inline constexpr int kFoldedBytesPerSmIfShifted = 8 << 10;  // where the other kernels would shift their packs

}  // namespace fusejit::detail::rows::fit
