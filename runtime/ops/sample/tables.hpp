// What sample adds to the tables.
#pragma once

#define FUSEJIT_KINDS_OF_sample(ROW) ROW(sample)
#define FUSEJIT_ARGS_OF_sample(ROW) ROW(SampleArgs)

// clang-format off
#define FUSEJIT_TENSORS_OF_sample(ROW)      \
  ROW(uniform,         input, own, single)  \
  ROW(row_temperature, input, own, single)  \
  ROW(row_top_k,       input, own, index)   \
  ROW(row_top_p,       input, own, single)  \
  ROW(row_min_p,       input, own, single)

#define FUSEJIT_KEYS_OF_sample(ROW)            \
  ROW(temperature, std::optional<double>, {})  \
  ROW(top_k,       std::int64_t,          0)   \
  ROW(top_p,       double,                1)   \
  ROW(min_p,       double,                0)

#define FUSEJIT_SETTING_OF_sample(ROW, name, fallback, range)                                \
  ROW(name, spec, fallback, range, spec.has(Role::uniform) && !spec.has(Role::row_##name),   \
      "the input uniform, and no row_" #name)

#define FUSEJIT_SCALARS_OF_sample(ROW)                           \
  FUSEJIT_SETTING_OF_sample(ROW, temperature, 1, not_negative)   \
  FUSEJIT_SETTING_OF_sample(ROW, top_k,       0, count)          \
  FUSEJIT_SETTING_OF_sample(ROW, top_p,       1, fraction)       \
  FUSEJIT_SETTING_OF_sample(ROW, min_p,       0, fraction)
// clang-format on
