// What the host hands to the kernels of qkv.
#pragma once

#include <fusejit/common/arguments.cuh>

namespace fusejit::kernels {

// The kinds of head, which index the arrays below.
enum : u8 { kQueries, kKeys, kValues };

// A tensor of [tokens..., heads, D]. The Matrix has a row for each token.
struct HeadMatrix {
  Matrix tokens;
  i64 head_stride;  // in bytes, as are the other strides here
};

struct HeadWeight {
  char* begin;
  i64 head_stride;
};

struct PagedCache {
  char* begin;
  i64 block_stride;
  i64 place_stride;
  i64 head_stride;
  char* scale;
};

template <class Real>
struct NormScalars {
  Real eps;
  Real weight_offset;
};

// A share is the heads that one run of lanes takes, all of one kind and one token. A token's shares are adjacent.
struct HeadArguments {
  u32 shares;
  u32 early_blocks;  // these three are as in Arguments
  u8 leading_divisions;
  bool release_successor;
  bool wide_positions;  // they are int64
  bool wide_slots;
  u32 slot_bound;  // the places in a cache, or with the input `places`, in one of its blocks
  Divisor shares_per_token;
  Array<u32, 3> first_shares;  // of each kind, among a token's
  Array<int, 3> heads;
  union {
    NormScalars<float> f32;
    NormScalars<double> f64;
  } scalars;
  Array<HeadMatrix, 3> sources;  // x, k and v
  Array<HeadMatrix, 2> results;  // y and k_out
  Array<HeadWeight, 2> weights;
  Array<PagedCache, 2> caches;  // of the keys and of the values
  Divisor per_block;            // the slots, or with `places` the tokens, that belong to one block of a cache
  Matrix slots;                 // or `places`
  Matrix positions;
  Array<Matrix, 2> tables;  // cos and sin
  AngleTables angles;
  Array<Divisor, kLeadingAxes - 1> leading_sizes;
};

}  // namespace fusejit::kernels
