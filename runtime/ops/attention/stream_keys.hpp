// The one schedule of attention. units.cuh explains units, teams and tiles.
#pragma once

#include <fusejit/ops/attention/arguments.cuh>

#include "runtime/dispatch/bind.hpp"
#include "runtime/planning/plan.hpp"

namespace fusejit::detail::attention {

inline constexpr int kHeadAxis = 2;

struct KeysKernel {
  bool aligned;
  int rows;        // in a unit
  int warp_bytes;  // of shared memory
};

struct KeysPlan {
  int warps = 0;  // the most in a block
  int tile_keys = 0;
  int width = 0;
  int line_bytes = 0;
  int key_bytes = 0;  // that a key and its value take in the caches
  std::vector<KeysKernel> kernels{};
};

// The sizes of a launch.
struct Extents {
  std::int64_t key_heads;  // of all sequences
  std::int64_t rows;       // that share one
  std::int64_t keys;       // the most that a unit reads
};

// That a sequence has room for.
inline std::int64_t keys_of(const OpSpec& spec, const OperandList& operands) {
  return operands[Role::k].shape[1] * (spec.has(Role::block_table) ? operands[Role::block_table].shape[1] : 1);
}

// Throws a ConfigError if the choice does not suit attention.
int warps_of(const OpSpec& spec, const Choice& choice);

OpPlan plan_keys(const OpSpec& spec, Target target, const Choice& choice);

// `args` gets the teams and the layout of shared memory.
Geometry keys_grid(const KeysPlan& plan, const Extents& extents, bool aligned, const Capacity& capacity,
                   kernels::AttentionArguments& args);

std::unique_ptr<const BoundOp> bind_keys(const OpSpec& spec, Target target, const Choice& choice, const KeysPlan& plan,
                                         const Capacity& capacity);

}  // namespace fusejit::detail::attention
