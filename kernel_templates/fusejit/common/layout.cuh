// How the schedules see a tensor and divide shared memory. The host sizes each launch from the same facts.
#pragma once

#include <fusejit/basics.cuh>

namespace fusejit::kernels {

// Where the channels are, along which parameters vary. A line is a run of elements that are adjacent in memory.
enum class View : u8 {
  trailing,        // a row is the normalized axes, and each of its columns is a channel
  channels_first,  // a sample has one line for each channel, or for each index of a strided axis
  channels_last,   // a sample has one line of all the channels for each pixel
  short_lines,     // as channels_first, but a pack runs on from one channel's line into the next
};

// A row that spans several warps is joined through one slot a warp. There are two sets of slots, which its
// reductions use in turn, so that one need not wait for the readers of the one before.
enum : u8 { kSlotSets = 2 };

// A strip's threads leave sums of squares in shared memory. If the normalizer has room for the mean's remainder, they
// leave a second set, of plain sums.
constexpr int strip_sets(int normalizer_bytes, int real_bytes) { return normalizer_bytes > 2 * real_bytes ? 2 : 1; }

// Staged rows move in chunks of this many bytes. They may start and end within a chunk, so an image of them in
// shared memory has two chunks to spare.
enum : u8 { kStagingChunk = 16, kImagePadding = 2 * kStagingChunk };

// A tile cuts a pack into equal runs, none of which straddles two groups: a pack of 8 and groups of 10 channels give
// 4 runs of 2.
constexpr int runs_in_pack(int pack, i64 group_width) {
  return pack / static_cast<int>(lesser<i64>(pack, group_width & -group_width));
}

// A thread of a tile hands on a part for each run. A group that is wider than a pack leaves it with just two, since
// the pack then lies in at most two groups.
constexpr int parts_in_pack(int pack, i64 group_width) {
  return lesser(runs_in_pack(pack, group_width), group_width > pack ? 2 : pack);
}

}  // namespace fusejit::kernels
