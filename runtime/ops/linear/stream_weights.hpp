// The one schedule of linear. panels.cuh explains panels, chunks, stages and groups.
#pragma once

#include "runtime/dispatch/bind.hpp"
#include "runtime/ops/linear/weights.hpp"
#include "runtime/planning/plan.hpp"

namespace fusejit::detail::linear {

inline constexpr int kWarps = 8;  // that multiply, in a block of which two fit on an SM

struct StreamKernel {
  Variant variant;
  int producers = 0;    // the warps that drive the copy engine
  int scale_warps = 0;  // and those that copy scales beside it
  int line_bytes = 0;   // of a column in a stage, with any padding
  int stage_bytes = 0;
  int most_stages = 1;  // 1 where a copy is done when its call returns
};

struct StreamPlan {
  int warps = 0;    // that multiply
  int pieces = 0;   // in a warp's slice of a chunk
  int columns = 0;  // in a panel
  int chunks = 0;
  int x_bits = 0;
  int weight_bits = 0;
  int scale_bytes = 0;                 // in a stage
  int scale_access = 1;                // the scales that the aligned kernel loads at once
  bool needs_adjacent_scales = false;  // for that, since their layout does not promise it
  int statistics_bytes = 0;
  int choices = 0;  // the experts of a row
  bool sums_experts = false;
  int sides = 1;                   // the adjacent panels that make the same outputs
  bool prefers_one_block = false;  // on an SM: few wide panels would divide unevenly among more
  std::vector<StreamKernel> kernels{};

  [[nodiscard]] bool is_narrow() const { return weight_bits < x_bits; }
  [[nodiscard]] int chunk_bytes() const { return warps * pieces * kAccessBytes; }  // of a row of x
  [[nodiscard]] int chunk_values() const { return chunk_bytes() * 8 / x_bits; }
  [[nodiscard]] int line_bytes() const { return chunk_values() * weight_bits / 8; }  // of a column
};

// Whether aligned tensors would have all their lines in whole pieces.
bool is_whole_pieces(const OpSpec& spec);

// Throws a ConfigError if the choice does not suit linear.
int warps_of(const OpSpec& spec, const Choice& choice);

// The plan without its kernels.
StreamPlan sizes_of(const OpSpec& spec, Target target, const Choice& choice);
OpPlan plan_stream(const OpSpec& spec, Target target, const Choice& choice);

// `args` already has the rows and the panels, and gets the blocks' shares and the layout of shared memory.
Geometry stream_grid(const StreamPlan& plan, bool aligned, const Capacity& capacity, kernels::LinearArguments& args);

std::unique_ptr<const BoundOp> bind_stream(const OpSpec& spec, Target target, const Choice& choice,
                                           const StreamPlan& plan, const Capacity& capacity);

}  // namespace fusejit::detail::linear
