// What attention adds to the tables. It also takes k, v, their scales, kv_heads and cache_dtype, which are qkv's rows.
#pragma once

#define FUSEJIT_KINDS_OF_attention(ROW) ROW(attention)
#define FUSEJIT_ARGS_OF_attention(ROW) ROW(AttentionArgs)

// clang-format off
#define FUSEJIT_TENSORS_OF_attention(ROW)  \
  ROW(lengths,     input,  counts, index)  \
  ROW(block_table, input,  own,    index)  \
  ROW(mask,        input,  own,    own)    \
  ROW(sinks,       input,  own,    param)  \
  ROW(lse,         output, units,  single)

#define FUSEJIT_KEYS_OF_attention(ROW)                 \
  ROW(softmax_scale, std::optional<double>,       {})  \
  ROW(softcap,       double,                      0)   \
  ROW(window,        std::optional<std::int64_t>, {})  \
  ROW(mask_dtype,    std::optional<DType>,        {})

#define FUSEJIT_SCALARS_OF_attention(ROW)                                                                        \
  ROW(softmax_scale, spec, 1 / std::sqrt(std::max<std::int64_t>(spec.width(), 1)), finite,                       \
      spec.kind == OpKind::attention, "attention")                                                               \
  ROW(softcap,       spec, 0, not_negative, spec.kind == OpKind::attention, "attention")
// clang-format on
