// What the host hands to the kernels of linear. panels.cuh explains the terms.
#pragma once

#include <fusejit/common/arguments.cuh>

namespace fusejit::kernels {

inline constexpr int kLinearRows = 16;         // that a block takes
inline constexpr int kTileColumns = 8;         // of a weight, that one product of the tensor cores covers
inline constexpr int kNarrowTileColumns = 16;  // the same for codes
inline constexpr int kMostStages = 16;
inline constexpr int kMostCopyGroups = 6;  // the stages, where each warp makes its own copies

// Where a gated op finds the gate and the value of an output.
enum class Gating : u8 { none, two_weights, halves, interleaved };

// The tensors that go by rows, which index LinearArguments::by_row.
enum : u8 { kLinearX, kLinearY, kLinearYResidual, kLinearResidual, kLinearResidualOut, kLinearTensors };

// How shared memory begins. The ring, the rows of x, the sums, the statistics and the visits follow.
struct alignas(128) LinearHeader {
  Array<u64, kMostStages> filled;  // signals, for the copy engine
  Array<u64, kMostStages> emptied;
  Array<Array<char*, kLinearRows>, kLinearTensors> row_starts;
};

struct LinearWeight {
  char* begin;
  i64 stride;  // in bytes, between its rows as they lie in memory
  char* bias;
  int columns;
  int first_panel;   // among those of all weights
  int first_output;  // in y
};

struct LinearScales {
  char* begin;
  Array<i64, 3> strides;  // in bytes, along the experts, the outputs and the groups
  char* static_scale;
  i64 static_stride;  // along the experts
};

// Of Visits, in visits.cuh.
constexpr int bytes_of_visits(int choices) { return kLinearRows * choices * (5 * 4 + kLinearRows) + 4; }

struct ExpertArguments {
  Matrix indices;
  Matrix weights;
  Array<i64, 3> strides;  // in bytes, from one expert to the next in each weight
  i64 slot_stride;        // in bytes, in x if the experts are summed and otherwise in y
  Divisor turns;          // an expert's panels, or pairs of them
  u32 count;
  int outputs;        // the last axis of y
  int visits_offset;  // in shared memory
  bool wide_indices;
};

struct LinearArguments {
  i64 rows;
  Divisor row_groups;  // adjacent blocks take the same panels for different rows
  Divisor sharers;     // the blocks that take the same rows
  int panels;
  int group_panels;
  int span;               // the chunks of x that shared memory holds
  int stages;             // of the ring
  int prefetched_stages;  // into L2, before the wait for the kernel ahead
  int held_rows;          // of x, in shared memory
  int rows_log2;          // the sums have room for 2^rows_log2 rows
  int x_offset;           // in shared memory, as are the next two
  int sums_offset;
  int statistics_offset;
  u8 leading_divisions;
  bool release_successor;
  bool constant_weights;
  bool releases_first;  // before the wait for the kernel ahead
  float eps;
  float residual_alpha;
  float weight_offset;
  float gate_limit;
  float up_offset;
  Array<LinearWeight, 3> weights;
  Array<Matrix, kLinearTensors> by_row;
  char* norm_weight;
  char* norm_bias;
  char* input_norm_weight;
  Array<Divisor, kLeadingAxes - 1> leading_sizes;
  ExpertArguments experts;
  Array<LinearScales, 3> scales;
};

}  // namespace fusejit::kernels
