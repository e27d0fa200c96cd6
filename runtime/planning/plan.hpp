// Which kernels an op needs. A plan depends on the spec, the target and any tuning, and no kernel on the
// sizes of leading or spatial axes, so a machine without a GPU prewarms all that a server asks for.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "runtime/spec/tuning.hpp"

namespace fusejit::detail {

enum class Schedule : std::uint8_t { elementwise, row, staged_rows, wide_row, columns, short_groups };

// As View in the kernel templates.
enum class View : std::uint8_t { trailing, channels_first, channels_last, short_lines };

// What a variant is for. Every plan has the first. All give the same bits but the last two, which are schedules of
// their own: for channels-first group norms, and for a strided axis in small samples.
enum class Use : std::uint8_t { any_alignment, aligned, few_rows, resident, short_groups, small_samples };
inline constexpr std::array kUses{Use::any_alignment, Use::aligned,      Use::few_rows,
                                  Use::resident,      Use::short_groups, Use::small_samples};

inline constexpr std::int64_t kLongestShortGroup = 4096;

// An H100 starts about 800 blocks a microsecond, which keeps its memory busy only if each moves this much.
inline constexpr int kLeastBlockBytes = 4096;

// Wider rows may be summed in an order that depends on the number of rows.
inline constexpr std::int64_t kMaxInvariantWidth = 65536;

// Of shared memory, for the statistics of a block's parts in the columns schedule.
inline constexpr int kMaxRunBytes = 32 << 10;

struct Variant {
  int block = 0;  // threads; for the team schedules, the most that a launch may use
  int packs = 0;  // that a thread has in flight

  int min_blocks = 0;  // that should fit on an SM, which caps the registers; 0 for no cap
  // As in Defaults in the kernel templates.
  bool aligned = false;
  bool whole = false;
  bool resident = false;
  bool eager = false;
};

struct Plan {
  Target target;
  Choice choice;
  Schedule schedule = Schedule::elementwise;
  View view = View::trailing;
  int pack = 1;                  // elements in one access
  int row_threads = 0;           // of the row and staged_rows schedules
  int rounds = 1;                // of staged rows: the rows that a thread takes in turn
  int staged_bytes = 0;          // of shared memory, for a block's staged rows
  std::int64_t width = 0;        // of y's rows, where the kernels are made for one
  std::int64_t group_width = 1;  // channels in a group
  DType held = DType::f32;       // h, between passes
  int held_pack_bytes = 0;
  int statistic_bytes = 0;
  int normalizer_bytes = 0;
  int real_bytes = 0;
  int min_lanes = 1;  // that a row must have side by side: the packs of a quantization group

  bool may_fold = false;   // a strided axis whose lines may be ragged
  bool row_scale = false;  // per-token quantization, a reduction of its own
  std::array<std::optional<Variant>, kUses.size()> variants{};

  [[nodiscard]] const std::optional<Variant>& variant(Use use) const { return variants[static_cast<std::size_t>(use)]; }
  [[nodiscard]] Schedule schedule_of(Use use) const {
    if (use == Use::small_samples) return Schedule::staged_rows;
    return use == Use::short_groups ? Schedule::short_groups : schedule;
  }
  [[nodiscard]] View view_of(Use use) const {
    if (use == Use::small_samples) return View::trailing;
    return use == Use::short_groups ? View::short_lines : view;
  }
  [[nodiscard]] bool has_teams() const { return schedule == Schedule::wide_row || schedule == Schedule::columns; }
  [[nodiscard]] bool has_strided_axis() const { return schedule == Schedule::columns && view == View::channels_first; }
  [[nodiscard]] bool block_pinned() const { return choice.block_size != 0; }
  [[nodiscard]] int rows_in_block(const Variant& of) const { return of.block / row_threads * rounds; }
  // The fewest runs of this length that are whole packs together.
  [[nodiscard]] int runs_in_whole_packs(std::int64_t length) const;
  // That a thread of the columns schedule hands on: see Tile in the kernel templates.
  [[nodiscard]] int parts() const;
};

Plan make_plan(const OpSpec& spec, Target target, const Choice& choice);

inline Plan make_plan(const OpSpec& spec, Target target, const Tuning& tuning = {}) {
  return make_plan(spec, target, tuning.choice_for(spec, target));
}

std::string_view to_string(Schedule schedule);
std::string_view to_string(View view);
std::string_view to_string(Use use);

}  // namespace fusejit::detail
