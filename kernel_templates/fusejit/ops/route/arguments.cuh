// What the host hands to the kernel of route.
#pragma once

#include <fusejit/common/arguments.cuh>

namespace fusejit::kernels {

inline constexpr int kMostRoutedExperts = 2048;

struct RouteArguments {
  i64 rows;
  u8 leading_divisions;
  bool release_successor;
  float eps;
  float factor;
  Matrix x;
  Matrix y;
  Matrix indices;
  char* choice_bias;
  Array<Divisor, kLeadingAxes - 1> leading_sizes;
};

}  // namespace fusejit::kernels
