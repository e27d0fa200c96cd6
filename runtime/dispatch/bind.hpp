// From a launch's arguments to a kernel's. It calls no driver, and allocates only to report an error.
#pragma once

#include <fusejit/ops/qkv/arguments.cuh>
#include <memory>

#include "runtime/dispatch/overlap.hpp"
#include "runtime/dispatch/recent_layouts.hpp"
#include "runtime/planning/geometry.hpp"
#include "runtime/spec/scalars.hpp"

namespace fusejit::detail {

using StepArguments = kernels::ArgumentsWith<static_cast<int>(Role::k)>;

struct Binding {
  Geometry geometry{};        // no blocks when there is nothing to do
  StepArguments arguments{};  // of which a kernel may take only its own tensors
};

struct HeadBinding {
  Geometry geometry{};  // likewise
  kernels::HeadArguments arguments{};
};

// All that is known of an op before a launch.
struct BoundOp {
  BoundOp(OpSpec op_spec, Plan op_plan, const Capacity& gpu);

  OpSpec spec;
  Plan plan;
  UnitKind units;
  Scalars scalars;
  std::vector<TensorRule> rules;
  AlignmentMasks alignment_masks{};
  StepArguments initial_arguments{};  // with the spec's scalars, and packed rows of the plan's width
  Capacity capacity;                  // of its own context
  // qkv has the second of these, and any other op the first.
  std::unique_ptr<RecentLayouts<Binding>> recent;
  std::unique_ptr<RecentLayouts<HeadBinding>> recent_heads;
};

bool has_aligned_addresses(const BoundOp& op, const Spans& spans);

// Checks the tensors, sets their spans, and returns what follows from their layout. Unless that is a recent one, it
// comes from `bind_layout(aligned)`, where `aligned` is about the addresses.
template <class Bound>
Bound check_and_bind(const BoundOp& op, RecentLayouts<Bound>& recent, const LaunchArgs& args, Spans& spans,
                     const auto& bind_layout) {
  check_presence(op.spec, args);
  Bound binding = recent.recall_or(args, spans, [&]() __attribute__((noinline)) {
    spans = check_layout(op.spec, op.rules, args);
    const bool aligned = has_aligned_addresses(op, spans);
    Bound anew = bind_layout(aligned);
    if (aligned) recent.keep(args, spans, anew);
    return anew;
  });
  check_overlaps(op.spec, args, spans);
  return binding;
}

// Each of these throws ArgumentError. A launch of qkv goes through bind_heads() instead.
Binding bind_launch(const BoundOp& op, const LaunchArgs& args);
std::size_t scratch_bytes(const BoundOp& op, const Dims& x_shape);

// For another capacity than the op's. The caller's scratch memory was not sized for it, so this does without any
// if there is too little.
Binding bind_launch(const BoundOp& op, const LaunchArgs& args, Capacity capacity);

}  // namespace fusejit::detail
