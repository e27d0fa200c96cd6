// What the row pipeline adds to the tables. Its tensors and scalars are all those of the shared steps.
#pragma once

#define FUSEJIT_KINDS_OF_rows(ROW) ROW(layer_norm) ROW(rms_norm) ROW(group_norm) ROW(l2_norm) ROW(activation) ROW(add)
#define FUSEJIT_TENSORS_OF_rows(ROW)
#define FUSEJIT_SCALARS_OF_rows(ROW)
#define FUSEJIT_ARGS_OF_rows(ROW)

// clang-format off
#define FUSEJIT_KEYS_OF_rows(ROW)                                     \
  ROW(begin_axis,         int,               -1)                      \
  ROW(axis,               int,               -1)                      \
  ROW(groups,             std::int64_t,      0)                       \
  ROW(layout,             Layout,            Layout::channels_first)  \
  ROW(eps_mode,           EpsMode,           EpsMode::add)            \
  ROW(residual_broadcast, ResidualBroadcast, ResidualBroadcast::none)
// clang-format on
