// Which kernels an op needs. A plan depends on the spec, the target and any tuning, and no kernel on the
// sizes of leading or spatial axes, so a machine without a GPU prewarms all that a server asks for.
// docs/architecture.md has a glossary, and a picture of each schedule.
#pragma once

#include <algorithm>
#include <cstdint>
#include <fusejit/common/layout.cuh>
#include <string_view>
#include <vector>

#include "runtime/planning/steps.hpp"
#include "runtime/spec/tuning.hpp"

namespace fusejit::detail {

using kernels::View;

enum class Schedule : std::uint8_t { elementwise, row, staged_rows, wide_row, columns, short_groups, strips, heads };

// Which launches a kernel is for. The variants of one schedule give the same bits.
enum class Variant : std::uint8_t { any_alignment, aligned, few_rows, resident };

// Wider rows may be summed in an order that depends on the number of rows.
inline constexpr std::int64_t kMaxInvariantWidth = 65536;

// How a kernel of the row, staged_rows, strips or heads schedule shares out a row, or a strided axis.
struct RowCut {
  std::int64_t width = 0;  // of the results
  int threads = 0;         // for each row
  int rounds = 1;          // the staged rows, or the heads, that those threads take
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
  std::int64_t width = 0;        // of y's rows, if the kernels are made for one
  std::int64_t group_width = 1;  // channels in a group
  int pack = 1;                  // elements in one access
  int held_pack_bytes = 0;       // a pack of h
  int min_lanes = 1;             // that a row must have side by side: the packs that share a scale, or a pair
  bool may_fold = false;         // a launch may join a tile's ragged lines: see folding.hpp
  bool reordered = false;        // a rotation's pairs need the row's packs in another order

  // The first can serve every launch. The others are faster for some: variants of it, a schedule for small units, or
  // last of all the two variants that fold pixels.
  std::vector<KernelPlan> kernels{};

  [[nodiscard]] const KernelPlan& general() const { return kernels.front(); }

  // Null if the plan has none.
  [[nodiscard]] const KernelPlan* find(Schedule schedule, Variant variant) const {
    const auto found = std::ranges::find_if(
        kernels, [&](const KernelPlan& kernel) { return kernel.schedule == schedule && kernel.variant == variant; });
    return found != kernels.end() ? &*found : nullptr;
  }

  // Whether a launch may have blocks that wait for each other, which only works if they all fit at once.
  [[nodiscard]] bool joins_blocks() const { return general().has_teams() || kernels.back().spread; }

  [[nodiscard]] bool block_pinned() const { return choice.block_size != 0; }
  [[nodiscard]] int block_or(int preferred) const { return block_pinned() ? choice.block_size : preferred; }
};

// The fewest runs of this length that are whole packs together: 4 runs of 10 are 5 packs of 8.
int runs_in_whole_packs(std::int64_t length, int pack);

// The size of the struct that the op's kernels take.
std::size_t passed_bytes(const OpSpec& spec);

Plan make_plan(const OpSpec& spec, Target target, const Choice& choice);

inline Plan make_plan(const OpSpec& spec, Target target, const Tuning& tuning = {}) {
  return make_plan(spec, target, tuning.choice_for(spec, target));
}

std::string_view name_of(Schedule value);
std::string_view name_of(View value);
std::string_view describe(Variant variant);

}  // namespace fusejit::detail
