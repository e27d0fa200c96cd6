// What route adds to the tables.
#pragma once

#include <fusejit/route.hpp>

#define FUSEJIT_KINDS_OF_route(ROW) ROW(route)
#define FUSEJIT_ARGS_OF_route(ROW) ROW(RouteArgs)
#define FUSEJIT_SCALARS_OF_route(ROW) ROW(factor, spec, 1, finite, spec.kind == OpKind::route, "route")

// clang-format off
#define FUSEJIT_TENSORS_OF_route(ROW)        \
  ROW(choice_bias, input,  channels, param)  \
  ROW(indices,     output, own,      own)

#define FUSEJIT_KEYS_OF_route(ROW)                       \
  ROW(scoring,          Scoring,      Scoring::softmax)  \
  ROW(renormalize,      bool,         false)             \
  ROW(factor,           double,       1)                 \
  ROW(top_groups,       std::int64_t, 0)                 \
  ROW(scores_per_group, int,          1)
// clang-format on
