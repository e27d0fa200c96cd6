// What qkv adds to the tables.
#pragma once

#define FUSEJIT_KINDS_OF_qkv(ROW) ROW(qkv)
#define FUSEJIT_SCALARS_OF_qkv(ROW)
#define FUSEJIT_ARGS_OF_qkv(ROW)

// clang-format off
#define FUSEJIT_TENSORS_OF_qkv(ROW)          \
  ROW(k,        input,   own,      op)       \
  ROW(v,        input,   own,      op)       \
  ROW(k_weight, input,   channels, param)    \
  ROW(slots,    input,   own,      index)    \
  ROW(places,   input,   own,      index)    \
  ROW(k_scale,  input,   one,      single)   \
  ROW(v_scale,  input,   one,      single)   \
  ROW(k_out,    output,  own,      op)       \
  ROW(k_cache,  updated, own,      own)      \
  ROW(v_cache,  updated, own,      own)

#define FUSEJIT_KEYS_OF_qkv(ROW)             \
  ROW(kv_heads,    std::int64_t,         0)  \
  ROW(cache_dtype, std::optional<DType>, {})
// clang-format on
