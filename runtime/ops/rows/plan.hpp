// The kernels of an op of the row pipeline. docs/schedules.md has a glossary, and a picture of each schedule.
#pragma once

#include <fusejit/common/layout.cuh>

#include "runtime/ops/rows/axes.hpp"
#include "runtime/planning/geometry.hpp"
#include "runtime/planning/plan.hpp"
#include "runtime/planning/steps.hpp"

namespace fusejit::detail::rows {

using kernels::View;

// A launch goes to the first of its plan's schedules that accepts it. The last three accept any.
#define FUSEJIT_ROWS_SCHEDULES(ROW) \
  ROW(staged_rows) ROW(strips) ROW(short_groups) ROW(row) ROW(elementwise) ROW(columns) ROW(wide_row)
#define FUSEJIT_ROW(name) name,
enum class Schedule : std::uint8_t { FUSEJIT_ROWS_SCHEDULES(FUSEJIT_ROW) };
#undef FUSEJIT_ROW

// How a kernel of the row, staged_rows or strips schedule shares out a row, or a strided axis.
struct RowCut {
  std::int64_t width = 0;  // of the results
  int threads = 0;         // for each row
  int rounds = 1;          // the staged rows that those threads take
  int shared_bytes = 0;    // for all of a block's staged rows, or for its strip's sums
};

struct KernelPlan {
  Schedule schedule = Schedule::elementwise;
  Variant variant = Variant::any_alignment;
  View view = View::trailing;
  int block = 0;       // threads; for the team schedules, the most that a launch may use
  int packs = 0;       // that a thread has in flight
  int min_blocks = 0;  // that should fit on an SM, which caps the registers; 0 for no cap
  RowCut rows{};
  // These two are the plan's, except that a kernel that folds pixels may have wider packs.
  int pack = 0;
  int held_pack_bytes = 0;

  // config.cuh explains these.
  bool aligned = false;
  bool whole = false;
  bool eager = false;
  bool pack_by_pack = false;
  bool interleaved = false;
  bool spread = false;
  bool has_ring = false;
  bool prefetches_ahead = false;
  bool folds_pixels = false;  // kMayFold, channels last

  [[nodiscard]] bool has_teams() const { return schedule == Schedule::wide_row || schedule == Schedule::columns; }
  [[nodiscard]] bool has_strided_axis() const { return schedule == Schedule::columns && view == View::channels_first; }
  [[nodiscard]] int rows_in_block() const { return block / rows.threads * rows.rounds; }
};

struct Plan {
  Target target;
  Choice choice;
  Pipeline pipeline;
  Reduction norm;                // the pipeline's, at hand for each launch
  int largest_part_bytes = 0;    // the size of LargestPart
  int prefetched_bytes = 0;      // see bytes_to_prefetch()
  std::int64_t width = 0;        // of y's rows, if the kernels are made for one
  std::int64_t group_width = 1;  // channels in a group
  int x_bytes = 0;               // of one value
  int pack = 1;                  // elements in one access
  int held_pack_bytes = 0;       // a pack of h
  int min_lanes = 1;             // that a row must have side by side: the packs that share a scale, or a pair
  bool holds_x = false;          // h is x as it lies in memory
  bool may_fold = false;         // a launch may join a tile's ragged lines: see schedules/columns.cpp
  bool reordered = false;        // a rotation's pairs need the row's packs in another order

  Schedule schedule = Schedule::elementwise;  // the one that can serve every launch
  View view = View::trailing;                 // of that schedule
  EnumSet<Schedule> schedules{};              // with those that are faster for some launches
  std::vector<KernelPlan> kernels{};

  // Null if the plan has none.
  [[nodiscard]] const KernelPlan* find(Schedule of, Variant variant, bool folds_pixels = false) const {
    const auto found = std::ranges::find_if(kernels, [&](const KernelPlan& kernel) {
      return kernel.schedule == of && kernel.variant == variant && kernel.folds_pixels == folds_pixels;
    });
    return found != kernels.end() ? &*found : nullptr;
  }

  // The aligned variant if the launch has aligned, whole packs and the plan such a kernel, or else the one for any.
  [[nodiscard]] const KernelPlan& kernel_for(Schedule of, bool whole, bool folds_pixels = false) const {
    const KernelPlan* const aligned = whole ? find(of, Variant::aligned, folds_pixels) : nullptr;
    return aligned != nullptr ? *aligned : *find(of, Variant::any_alignment, folds_pixels);
  }
  [[nodiscard]] const KernelPlan& general() const { return kernel_for(schedule, false); }

  [[nodiscard]] int number_of(const KernelPlan& kernel) const { return static_cast<int>(&kernel - kernels.data()); }
  [[nodiscard]] Geometry grid_of(const KernelPlan& kernel, std::int64_t blocks, int shared_bytes = 0) const {
    return {number_of(kernel), kernel.block, blocks, shared_bytes};
  }

  [[nodiscard]] bool folds_pixels() const { return may_fold && view == View::channels_last; }
  [[nodiscard]] bool block_pinned() const { return choice.block_size != 0; }
  [[nodiscard]] int block_or(int preferred) const { return block_pinned() ? choice.block_size : preferred; }
};

Plan make_plan(const OpSpec& spec, Target target, const Choice& choice);
inline Plan make_plan(const OpSpec& spec, Target target) { return make_plan(spec, target, pinned_choice(spec)); }

// Picks one of the plan's kernels, and fills in the sizes in `args`. `sizes` are y's, and `aligned` is about the
// addresses and strides.
Geometry make_geometry(const Plan& plan, const Sizes& sizes, bool aligned, const Capacity& capacity,
                       kernels::Arguments& args);

inline std::size_t argument_bytes(const OpSpec& spec, const Plan& plan) {
  return spec.tensors.count() * sizeof(kernels::Matrix) + sizeof(kernels::Arguments) +
         plan.pipeline.numbers * sizeof(kernels::u64);
}

// The plan as the rest of the library takes it.
OpPlan sources_of(const OpSpec& spec, const Plan& plan);
std::unique_ptr<const BoundOp> bind_steps(const OpSpec& spec, const Plan& plan, const Capacity& capacity);

}  // namespace fusejit::detail::rows
