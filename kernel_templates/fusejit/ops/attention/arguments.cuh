// What the host hands to the kernels of attention. units.cuh explains the terms.
#pragma once

#include <fusejit/common/arguments.cuh>

namespace fusejit::kernels {

inline constexpr int kRowTile = 8;  // the rows that one product of the tensor cores covers

inline constexpr int kQueriesOffset = 128;  // in shared memory, after the cluster's signal

// A softmax over some of a row's keys, applied to a few adjacent columns of their values.
inline constexpr int kPartValues = 8;
struct alignas(8) AttentionPart {
  float peak;                        // the largest score, or -inf without a key
  float total;                       // of exp(score - peak)
  Array<float, kPartValues> values;  // weighted likewise
};

// A tensor with strides, in bytes, on its first four axes. One that it lacks or is broadcast along has 0.
struct StridedTensor {
  char* begin;
  Array<i64, 4> strides;
};

struct AttentionArguments {
  Divisor members;     // of a team
  Divisor row_groups;  // the units of one sequence and key head
  Divisor kv_heads;
  Divisor group_heads;  // the query heads of one key head
  Divisor page;
  int queries;    // in a sequence
  int keys;       // that a sequence has room for
  u32 blocks;     // in the caches
  int window;     // at most `keys`
  int unit_rows;  // the most in a unit
  u32 early_blocks;
  int mailbox_offset;  // in shared memory, as is the next
  int buffers_offset;
  Link link;
  Phase phase;
  bool release_successor;
  bool wide_lengths;  // they are int64
  bool wide_table;
  bool is_brief;          // see stream_keys()
  bool mask_rows_differ;  // within a unit
  float softmax_scale;    // over the softcap, unless that is 0
  float softcap;
  Array<StridedTensor, 2> caches;  // k and v
  StridedTensor x;
  StridedTensor y;
  StridedTensor lengths;
  StridedTensor block_table;
  StridedTensor mask;
  char* scratch;
  char* lse;
  char* sinks;
  char* k_scale;
  char* v_scale;
};

}  // namespace fusejit::kernels
