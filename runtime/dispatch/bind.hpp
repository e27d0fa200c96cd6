// From a launch's arguments to a kernel's. It calls no driver, and allocates only to report an error.
#pragma once

#include <memory>

#include "runtime/dispatch/checks.hpp"
#include "runtime/dispatch/memo.hpp"
#include "runtime/planning/geometry.hpp"
#include "runtime/spec/scalars.hpp"

namespace fusejit::detail {

struct Binding {
  Geometry geometry{};                 // no blocks when there is nothing to do
  kernels::MoreArguments arguments{};  // of which a kernel may take only the base
};

// All that is known of an op before a launch.
struct BoundOp {
  BoundOp(OpSpec op_spec, Plan op_plan, const Capacity& gpu);

  OpSpec spec;
  Plan plan;
  UnitKind units;
  Scalars scalars;
  std::vector<TensorRule> rules;
  // By role: the bits that are zero in the addresses and strides that suit the aligned variants.
  std::array<std::uint8_t, kRoles> alignment_masks{};
  kernels::MoreArguments initial_arguments{};  // with the spec's scalars, and packed rows of the plan's width
  Capacity capacity;                           // of its own context
  // For packed and aligned tensors, x's shape decides all but the addresses and the scalars.
  std::unique_ptr<Memo<Dims, Binding>> known_shapes;
};

// Each of these throws ArgumentError. A launch of qkv goes through bind_heads() instead.
Binding bind_launch(const BoundOp& op, const LaunchArgs& args);
std::size_t scratch_bytes(const BoundOp& op, const Dims& x_shape);

// For another capacity than the op's. The caller's scratch memory was not sized for it, so this does without any
// if there is too little.
Binding bind_launch(const BoundOp& op, const LaunchArgs& args, Capacity capacity);

}  // namespace fusejit::detail
