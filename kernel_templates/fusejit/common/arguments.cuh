// What the host hands to a kernel that walks a list of steps.
#pragma once

#include <fusejit/common/tensors.cuh>

namespace fusejit::kernels {

inline constexpr int kLeadingAxes = 3;
inline constexpr int kMaxEpilogueScalars = 8;
inline constexpr int kMostChoices = 32;  // the experts of one token

// Division as a multiplication: n / value = high_half(2 * n * magic) >> shift, for n below 2^63, or
// below 2^31 with `narrow_magic`.
struct Divisor {
  i64 value;
  u64 magic;
  u32 narrow_magic;
  u32 shift;
};

// A tensor seen as rows of adjacent elements, under up to three leading axes. A kernel finds a row without taking
// remainders. With leading sizes [A, B], row n is at
//
//   begin + n * byte_strides[0] + n / B * byte_strides[1]
//
// So the second stride is not that of axis A, but what a step along A adds beyond B rows: 0 if there is no gap.
struct Matrix {
  char* begin;
  Array<i64, kLeadingAxes> byte_strides;
};

template <class Real>
struct Scalars {
  Real eps;
  Real residual_alpha;
  Real weight_offset;
  Real multiplier;
  Real min;
  Real max;
  Real gate_limit;
  Real up_offset;
  Array<Real, kMaxEpilogueScalars> epilogue;
};

// How the blocks that share a reduction exchange their parts, from the nearest to the farthest.
//   none      a block is alone with its unit
//   cluster   through each other's shared memory
//   grid      through scratch memory, in a cooperative launch whose teams take unit after unit
//   launches  through scratch memory, from a launch that only reduces to one that only applies
enum class Link : u8 { none, cluster, grid, launches };

// What a launch does. Only teams that are linked by launches need two.
enum class Phase : u8 { both, reduce, apply };

// A cluster has a signal for each of its exchanges, and shared memory starts with those.
inline constexpr int kMostExchanges = 3;
inline constexpr int kSignalBytes = 32;

// Each team's arrival counter has a cache line to itself. This is in words.
inline constexpr int kCounterStride = 32;

// For the schedules whose units' sizes come at launch. In wide_row and columns, a team is `members` consecutive blocks
// that reduce one unit at a time. A block that has several small units is a team of one.
//
// Kernels that sit at their cap on registers spill when these fields move, so a new one goes at the end.
struct TeamArguments {
  Divisor members;
  Divisor units_per_sample;  // groups or tiles
  Divisor line_length;       // the elements of a line as the tensor has it, where a pack may run on into the next line
  Divisor group_length;      // the elements of a short group
  Divisor sample_length;     // and those of its sample
  Divisor trip_length;       // from a thread's pack to its next: in a tile's lines, or else in packs
  i64 units;                 // in the tensor
  i64 samples;               // in the tensor, for tiles that hold several
  i64 slice_length;          // from where a block's slice starts to where it ends, in packs, lines or whole small units
  u32* signals;              // in scratch memory: a counter for each team, and then a ticket for each block
  char* mailboxes;           // in scratch memory; otherwise they follow a cluster's signals
  int teams;                 // team t takes the units t, t + teams and so on
  int member_lines;          // of a tile: from a member's first line to the next member's
  int samples_abreast;       // tile.cuh explains these two
  int folded_lines;
  int trips;  // passes.cuh explains these two
  int held_trips;
  int kept_trips;          // see ring.cuh
  int prefetched_trips;    // of a unit, which a block asks L2 for while it has to wait
  int stagger_cycles;      // by which each team starts after the one before
  int mailbox_bytes;       // for the parts that one member posts in one exchange
  int parts_offset;        // in shared memory, of the parts that a block's threads hand each other
  int normalizers_offset;  // in shared memory, of those of the block's groups
  int held_offset;         // in shared memory, of h
  Link link;
  Phase phase;
};

// How `cos` and `sin`, in that order, are laid out beyond what their Matrix says.
struct AngleTables {
  Array<i64, 2> position_strides;  // in bytes, where `positions` picks the row
  Array<int, 2> entry_strides;     // in elements
  u32 positions;                   // the rows of each
};

// Each of the first `blocks` prefetches a share of the streams: see access/ahead.cuh. The sizes count y's elements.
struct Ahead {
  u32 blocks;
  u32 share;
  u32 lead;  // where the first share starts
};

// Even the order of these fields shows in a small launch: it takes up to 2% longer if `lanes_log2` comes later.
struct Arguments {
  // The matrix that the schedule walks. Its rows are all of y's or, where a unit has several lines, one unit's. In
  // strips, they count the units.
  i64 rows;
  i64 columns;  // the elements from one of those rows to the next
  // The chunks that cover one of those rows. In elementwise a chunk has 2^lanes_log2 packs, and otherwise one.
  Divisor line_chunks;
  // 2^lanes_log2 adjacent threads share one item of work: a chunk to compute, or a group whose parts they join.
  int lanes_log2;
  u32 early_blocks;  // those that may start while the kernel before is still running
  Ahead ahead;
  u8 leading_divisions;    // how many of `leading_sizes` apply
  bool release_successor;  // the next kernel may start before this one ends
  union {
    Scalars<float> f32;
    Scalars<double> f64;
  } scalars;
  i64 scale_row_stride;  // in scales, as is the next
  i64 scale_group_stride;
  Array<Divisor, kLeadingAxes - 1> leading_sizes;  // see Matrix
  Roles wide_indices;                              // the index tensors that are int64 in this launch
  AngleTables angles;
  Divisor batch_rows;  // of x, for each entry of `row_counts` and each slab of scales
  TeamArguments team;
};

// One for each of the op's tensors, in the order of the table. A tensor that does not go by rows has only its `begin`.
template <int Tensors>
struct Matrices {
  Array<Matrix, Tensors> matrices;
};

}  // namespace fusejit::kernels
