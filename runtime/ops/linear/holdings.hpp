// How a block of linear divides its shared memory between the ring, the rows of x and the sums.
#pragma once

#include "runtime/ops/linear/stream_weights.hpp"

namespace fusejit::detail::linear {

// What one block has to go through, or all the blocks that take the same rows.
struct Load {
  int panels;
  int chunks;
  int rows;
};

class Holdings {
 public:
  // The least that works.
  Holdings(const StreamPlan& plan, const StreamKernel& kernel, int rows)
      : group_panels(plan.sides), plan_(plan), kernel_(kernel), rows_(rows) {}

  // As much as fits in `budget` and serves a block with this load, in the order of what gains the most.
  Holdings(const StreamPlan& plan, const StreamKernel& kernel, const Load& load, int budget)
      : Holdings(plan, kernel, load.rows) {
    const auto [panels, chunks, rows] = load;
    const std::int64_t all_stages = std::int64_t{panels} * chunks;
    const std::int64_t most_stages = std::min<std::int64_t>(all_stages, kernel.most_stages);
    const std::int64_t steady_stages =
        std::min(std::max<std::int64_t>(divide_up(kBytesInFlight, kernel.stage_bytes), 2), most_stages);
    const int steady_panels = std::clamp(kGroupColumns / plan.columns, plan.sides, panels);
    grow(budget, &Holdings::stages, steady_stages);
    grow(budget, &Holdings::group_panels, steady_panels, plan.sides);
    // A warp's own copies end in order, so those of x must be as many stages ahead as those of its weights.
    const int stages_ahead = kernel.producers > 0 ? 2 : stages;
    const std::int64_t steady_span = std::min<std::int64_t>(divide_up(stages_ahead, group_panels), chunks);
    grow(budget, &Holdings::span, steady_span);
    is_steady =
        bytes() <= budget && stages == steady_stages && group_panels * 2 >= steady_panels && span >= steady_span;

    // Codes take so long to widen that what counts is the warps' time, and not the ring's length. Their product reads x
    // from shared memory, so it needs two places not to wait.
    if (plan.is_narrow()) {
      is_steady = bytes() <= budget && stages == steady_stages;
      grow(budget, &Holdings::span, std::min(chunks, 2));
      grow(budget - kernel.stage_bytes, &Holdings::group_panels, std::min(panels, 4 * steady_panels), plan.sides);
    }

    // A norm would be applied anew for each group, so holding all of x is then worth a short ring.
    Holdings whole = *this;
    whole.span = chunks;
    if (plan.statistics_bytes != 0 && whole.bytes() <= budget) span = chunks;
    if (plan.is_narrow() && whole.bytes() + 2 * kernel.stage_bytes <= budget) span = chunks;

    // Each visit has an x of its own, whose copy would otherwise queue behind those of the weights.
    if (plan.sums_experts) {
      grow(static_cast<int>(std::min<std::int64_t>(bytes() + budget / 4, budget)), &Holdings::span, chunks);
    }

    grow(budget, &Holdings::stages, most_stages);
    grow(budget, &Holdings::group_panels, panels, plan.sides);
    group_panels = static_cast<int>(round_up(divide_up(panels, divide_up(panels, group_panels)), plan.sides));
    grow(budget, &Holdings::span, chunks);
    has_all_weights = is_steady && stages == all_stages;
  }

  // Each part begins where the one before ends.
  [[nodiscard]] std::int64_t x_offset() const {
    return std::int64_t{sizeof(kernels::LinearHeader)} + std::int64_t{stages} * kernel_.stage_bytes;
  }
  [[nodiscard]] std::int64_t sums_offset() const {
    return x_offset() + std::int64_t{rows_} * span * plan_.chunk_bytes();
  }
  [[nodiscard]] std::int64_t statistics_offset() const {
    return sums_offset() +
           power_of_two_above(rows_) * group_panels * plan_.columns * (plan_.warps | 1) * kRegisterBytes;
  }
  [[nodiscard]] std::int64_t visits_offset() const { return statistics_offset() + plan_.statistics_bytes; }
  [[nodiscard]] std::int64_t bytes() const {
    return visits_offset() + (plan_.choices != 0 ? kernels::bytes_of_visits(plan_.choices) : 0);
  }

  int stages = 1;
  int span = 1;
  int group_panels;
  bool is_steady = false;        // the copies need never pause
  bool has_all_weights = false;  // the ring is filled only once

 private:
  // From timings on an H200.
  static constexpr int kBytesInFlight = 32 << 10;  // with which two blocks on each SM keep the memory busy
  static constexpr int kGroupColumns = 32;         // that repay a group's barriers, and reading x once more

  // Raises one of the sizes in steps, up to `most`, while all fits in `budget`.
  void grow(int budget, int Holdings::* size, std::int64_t most, int step = 1) {
    Holdings larger = *this;
    larger.*size += step;
    const std::int64_t steps = (budget - bytes()) / (larger.bytes() - bytes());
    this->*size += step * static_cast<int>(std::max<std::int64_t>(std::min(steps, (most - this->*size) / step), 0));
  }

  const StreamPlan& plan_;
  const StreamKernel& kernel_;
  int rows_;
};

}  // namespace fusejit::detail::linear
