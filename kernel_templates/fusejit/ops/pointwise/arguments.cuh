// What the host hands to the kernels of pointwise.
#pragma once

#include <fusejit/common/arguments.cuh>
#include <fusejit/common/functions.cuh>

namespace fusejit::kernels {

inline constexpr int kMostAxes = 8;
inline constexpr int kMostRepeatedAxes = 2;

// A tensor with a stride along each of its axes, which is 0 where it is broadcast. A table's own axes come first.
struct Strided {
  char* begin;
  Array<i64, kMostAxes> byte_strides;
  i64 line_gap;                        // in bytes, from the end of a line to the start of the next
  Array<u32, kMostTableAxes> lengths;  // of a table's own axes
  bool is_packed;                      // each whole pack is one aligned access
};

// An axis along which no input varies. A thread computes its pack once, and stores it at each place along the axis.
struct Repeat {
  i64 byte_stride;  // of y
  u32 count;
};

// The threads count through the last axis in packs, and then through each axis before it. Where an input runs along
// another axis than y, the first 2^tile_log2 threads count through that `tile_axis`, so that both are read in runs.
struct MapArguments {
  i64 threads;                       // that have a place in the count
  Array<Divisor, kMostAxes> counts;  // for each axis: its size, or its packs or tiles
  Divisor line;  // a last axis that is no whole number of packs takes in the one before it, as lines of this length
  Array<Repeat, kMostRepeatedAxes> repeats;
  Array<u32, kMostAxes> sizes;
  u32 step;  // from one element of a pack to the next. Unless it is 1, adjacent threads take adjacent elements
  int tile_axis;
  int tile_log2;
  bool release_successor;
};

template <int Tensors>
struct StridedTensors {
  Array<Strided, Tensors> tensors;  // in the order of the table
};

}  // namespace fusejit::kernels
