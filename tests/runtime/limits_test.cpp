// Grids against the limits of every architecture, on whole GPUs and on parts of them.
#include <fmt/core.h>

#include "runtime/planning/plan.hpp"
#include "runtime/spec/entry_json.hpp"
#include "tests/kernels/harness.hpp"
#include "tests/support/cards.hpp"
#include "tests/support/made_up_operands.hpp"
#include "tests/support/messages.hpp"

namespace fusejit::tests {
namespace {

using namespace detail;

// With as many blocks on an SM as its threads allow, which is what asks the most of its shared memory.
Capacity capacity_of(const Card& card, const OpPlan& plan) {
  int block = 0;
  for (const KernelSource& kernel : plan.kernels) block = std::max(block, kernel.fills_sms ? kernel.block : 0);
  Capacity capacity{card.sms, card.shared_per_sm, card.shared_per_block, block != 0 ? card.threads_per_sm / block : 1};
  for (int size = 1; size <= card.largest_cluster; ++size) capacity.clusters.at(size) = card.sms / size;
  return capacity;
}

// Empty if the grid is within the card's limits and the stated scratch memory.
std::string_view fault_in_grid(const BoundOp& op, const OpPlan& plan, const Dims& shape, bool aligned, const Card& card,
                               const Capacity& capacity) {
  Binding binding = op.bind(MadeUpOperands(op, shape, aligned ? 0 : 1).list, capacity);
  const Geometry& grid = binding.geometry;
  if (grid.blocks == 0) return "";
  const KernelSource& kernel = plan.kernels.at(grid.kernel);
  if (grid.threads % kernels::kWarp != 0 || grid.threads > kernel.block) return "a block that the kernel cannot have";
  if (grid.scratch_bytes > (capacity.has_scratch ? kMaxScratchBytes : 0)) return "too much scratch memory";
  if (kernel.schedule == "columns" && binding.as<kernels::Arguments>().line_chunks.value > grid.threads) {
    return "a tile wider than a block";
  }
  return card.objection_to({grid.blocks, grid.threads, grid.shared_bytes, grid.cluster, grid.cooperative},
                           capacity.blocks_per_sm);
}

Dims random_shape(const OpSpec& spec, Dice& dice) {
  Dims shape = spec.shape;
  const auto open = std::max<std::int64_t>(std::ranges::count(shape, kDynamic), 1);
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] == kDynamic) shape[axis] = dice.between(1, std::int64_t{1} << dice.between(0, 18 / open + 1));
  }
  if (spec.kind == OpKind::attention) shape[2] = round_up(shape[2], spec.kv_heads);
  return shape;
}

// A partition has 4 SMs or more, and may have only small clusters.
Card part_of(Card card, Dice& dice) {
  card.sms = static_cast<int>(dice.between(4, dice.pick({4, 20, card.sms})));
  card.largest_cluster = std::min({card.largest_cluster, card.sms, dice.pick({2, 6, 8, 14})});
  return card;
}

}  // namespace

TEST_SUITE_BEGIN("runtime");

TEST_CASE("every grid fits its architecture, on a whole GPU, on a part, and where nothing is known") {
  Dice dice(3);
  std::vector<OpSpec> specs = random_specs(1500);
  specs.insert(specs.end(), named_specs().begin(), named_specs().end());
  for (const OpSpec& spec : specs) {
    for (const Card& whole : kCards) {
      const OpPlan plan = plan_of(spec, Target{whole.sm});
      if (plan.least_shared_bytes > whole.shared_per_block) {
        CHECK_MESSAGE(spec.launch.block_size != 0, compact(to_entry(spec)), " does not fit on the ", whole.name);
        continue;
      }
      const auto op = plan.bind(capacity_of(whole, plan));
      std::string faults;
      for (int round = 0; round < 30; ++round) {
        Card card = round % 3 == 0 ? whole : part_of(whole, dice);
        Capacity capacity = capacity_of(card, plan);
        if (round % 3 == 2) {
          capacity = capacity_of(whole, plan).for_lone_blocks();
          card.largest_cluster = 1;
        }
        const Dims shape = random_shape(spec, dice);
        if (const auto fault = fault_in_grid(*op, plan, shape, round % 2 == 0, card, capacity); !fault.empty()) {
          faults = fmt::format("{} on {} with {} SMs of the {}: {}", compact(to_entry(spec)), to_string(shape),
                               card.sms, card.name, fault);
        }
      }
      CHECK(faults == "");
    }
  }
}

TEST_CASE("the products with the most to hold fit on every card") {
  for (const char* dtype : {"f16", "f32"}) {
    for (int bits = 0; bits < 12; ++bits) {
      const OpSpec spec = parse_op(fmt::format(
          R"({{"op": "linear", "dtype": "{}", "shape": [-1, {}], "out_features": {}, "transposed": {}, "gated": true,
               "norm_kind": "layer"}})",
          dtype, 49152 - bits % 2, 2048 << bits / 4 * 2, bits % 4 >= 2));
      for (const Card& card : kCards) CHECK(plan_of(spec, Target{card.sm}).least_shared_bytes <= card.shared_per_block);
    }
  }
}

TEST_CASE("a T4 gets one cooperative block on an SM where two would not fit") {
  const OpSpec spec = parse_op(R"({"op": "group_norm", "dtype": "f32", "shape": [1, 256, 256, 96], "layout": "NHWC",
                                   "groups": 32, "inputs": ["residual"]})");
  const Card& t4 = kCards[0];
  const OpPlan plan = plan_of(spec, Target{t4.sm});
  const auto op = plan.bind(capacity_of(t4, plan));
  const Geometry grid = op->bind(MadeUpOperands(*op, spec.shape, 0).list).geometry;
  CHECK((grid.cooperative && grid.blocks <= t4.sms));
  CHECK(fault_in_grid(*op, plan, spec.shape, true, t4, op->capacity) == "");
}

TEST_CASE("a pinned block that cannot fit in shared memory is refused when the op is made") {
  const OpSpec spec =
      parse_op(R"({"name": "pinned", "op": "layer_norm", "dtype": "f32", "shape": [-1, 64, -1], "axis": 1,
                                   "launch": {"block_size": 1024}})");
  CHECK(make_op(spec, primary_context(0)).name() == "pinned");
  check_throws<ConfigError>([&] { return make_op(spec, primary_context(1)); },
                            {"pinned", "shared memory", "65536", "block_size"});
}

TEST_SUITE_END();

}  // namespace fusejit::tests
