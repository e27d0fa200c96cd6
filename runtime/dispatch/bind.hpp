// From a launch's arguments to a kernel's. It calls no driver, and allocates only to report an error.
#pragma once

#include "runtime/planning/geometry.hpp"
#include "runtime/spec/scalars.hpp"

namespace fusejit::detail {

// All that is known of an op before a launch.
struct BoundOp {
  OpSpec spec;
  Plan plan;
  Scalars scalars;
  Capacity capacity;
};

struct Binding {
  Use use = Use::any_alignment;
  Geometry geometry;  // no blocks when there is nothing to do
  kernels::Arguments arguments{};
};

// Each of these throws ArgumentError.
Binding bind_launch(const BoundOp& op, const LaunchArgs& args);
std::size_t scratch_bytes(const BoundOp& op, const Dims& x_shape);

}  // namespace fusejit::detail
