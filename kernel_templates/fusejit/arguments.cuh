// What the host hands to every built-in kernel. Host and device both compile this file.
#pragma once

#include <fusejit/basics.cuh>

namespace fusejit::kernels {

// The tensors of an op. Those before `static_scale` are addressed by row and column.
enum class Role : u8 {
  x,
  y,
  weight,
  bias,
  input_bias,
  residual,
  residual_out,
  x_gate,
  mod_scale,
  mod_shift,
  y_unquantized,
  static_scale,
  amax_limit,
  scale,
  mean,
  variance,
  rstd,
  norm,
};

inline constexpr int kMatrixRoles = static_cast<int>(Role::static_scale);
inline constexpr int kRoles = static_cast<int>(Role::norm) + 1;
inline constexpr int kLeadingAxes = 3;
inline constexpr int kMaxEpilogueScalars = 8;

// Division as a multiplication: n / value = high_half(2 * n * magic) >> shift, for n below 2^63, or
// below 2^31 with `narrow_magic`.
struct Divisor {
  i64 value;
  u64 magic;
  u32 narrow_magic;
  u32 shift;
};

// A tensor seen as rows of adjacent elements. Dividing a row's number by each leading size in turn, innermost
// first, gives a list that starts with the number itself. The row's offset is that list times `byte_strides`, so
// a stride is what an axis adds beyond a whole run of the axis inside it.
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
  Array<Real, kMaxEpilogueScalars> epilogue;
};

// How the blocks that share a reduction exchange their parts.
//   none      a block is alone with its unit
//   cluster   through each other's shared memory
//   grid      through scratch memory, in a cooperative launch whose teams take unit after unit
//   launches  through scratch memory, from a launch that only reduces to one that only applies
enum class Link : u8 { none, cluster, grid, launches };
enum class Phase : u8 { both, reduce, apply };

// Shared memory starts with a cluster's signals.
inline constexpr int kSignalBytes = 32;

// A team is `members` consecutive blocks that reduce one unit (a row, a group or a tile) at a time.
struct TeamArguments {
  Divisor members;
  Divisor units_per_sample;  // groups or tiles
  Divisor line_length;       // in elements, as the tensor has it
  Divisor group_length;      // in elements, for short groups, as is the next
  Divisor sample_length;
  i64 units;
  i64 samples;
  i64 slice;        // what a block spans: packs of a wide row, lines of a tile, short groups or interleaved rows
  u32* signals;     // in scratch memory: a counter for each team, and then a ticket for each block
  char* mailboxes;  // in scratch memory; otherwise they follow a cluster's signals
  int teams;
  int member_lines;      // of a tile: from a member's first line to the next member's
  int step_lines;        // and from a thread's line to its next
  int samples_abreast;   // small ones that lie side by side in one tile
  int folded_lines;      // of a strided axis, that its tile takes as one
  int steps;             // packs that each thread takes from a unit
  int held_steps;        // the first steps stay in shared memory between passes; the rest are read again
  int prefetched_steps;  // of the next unit, to keep the memory busy while a team waits
  int stagger_cycles;    // by which each team starts after the one before
  int mailbox_bytes;
  int parts_offset;  // into shared memory, as are the next two
  int normalizers_offset;
  int held_offset;
  Link link;
  Phase phase;
};

// Each team's arrival counter has a cache line to itself.
inline constexpr int kCounterStride = 32;

struct Arguments {
  i64 rows;              // trailing axes: all rows; otherwise the lines (pixels, channels) of one unit
  i64 columns;           // of y
  Divisor row_parts;     // elementwise: chunks of a row; wide row: packs of a line; columns: packs of a tile
  int lanes_log2;        // elementwise: threads on a chunk; otherwise: threads that sum one group
  u32 early_blocks;      // those that may start while the kernel before is still running
  u8 leading_divisions;  // how many of `leading_sizes` apply
  bool release_successor;
  union {
    Scalars<float> f32;
    Scalars<double> f64;
  } scalars;
  Array<Matrix, kMatrixRoles> matrices;
  Array<char*, kRoles - kMatrixRoles> vectors;
  i64 scale_row_stride;
  i64 scale_group_stride;
  Array<Divisor, kLeadingAxes - 1> leading_sizes;
  TeamArguments team;
};

}  // namespace fusejit::kernels
