// Each schedule has a file in schedules/. Its plan_ function adds kernels to a plan whose pack is set, if the schedule
// suits the op. Its _grid function does what make_geometry() does, or gives nothing for a launch that it does not
// accept.
#pragma once

#include "runtime/ops/rows/fit.hpp"
#include "runtime/ops/rows/plan.hpp"

namespace fusejit::detail::rows {

using kernels::kWarp;
using kernels::Link;
using i64 = std::int64_t;

// Of each region of shared memory, which suits any part, normalizer or pack.
inline constexpr int kSharedAlignment = 32;

// Sets the plan's pack, and what follows from that. `line` is the length of the runs of adjacent elements, or 0 if that
// comes at launch. A pack that divides the line is taken if it has at least `narrowest_bytes`.
void set_pack(const OpSpec& spec, Plan& plan, std::int64_t line, int narrowest_bytes = fit::kNarrowestAccessBytes);

// The bytes of one element of each of these tensors that the op has.
int bytes_of(const OpSpec& spec, RoleSet roles);

// The bytes of these tensors that are read and written for each element of y.
int moved_bytes(const OpSpec& spec, RoleSet roles = kFullSize);

// The bytes of the streams for each element of y, or 0 if the op gains nothing from prefetching them ahead.
int bytes_to_prefetch(const OpSpec& spec);
bool prefetches_ahead(const Plan& plan, const KernelPlan& kernel);
// For a launch whose streams are packed.
kernels::Ahead ahead_of(const Plan& plan, const Sizes& sizes, const Geometry& geometry, const Capacity& capacity);

// Estimates of the registers that one pack takes in a thread.
struct Footprint {
  int lazy;   // while loads are in flight at any alignment, or while results wait for a reduction
  int eager;  // with the parameters in flight as well
};

Footprint footprint(const OpSpec& spec, const Plan& plan);

inline bool is_whole(i64 length, const Plan& plan) { return (length & (plan.pack - 1)) == 0; }
inline bool splits_sectors(i64 length, const Plan& plan) { return length * plan.x_bytes % kSectorBytes != 0; }

// The fewest runs of this length that are whole packs together: 4 runs of 10 are 5 packs of 8.
inline int runs_in_whole_packs(std::int64_t length, int pack) {
  return pack >> std::min(std::countr_zero(static_cast<std::uint64_t>(length)), floor_log2(pack));
}

// The least power of two from `threads` on with which a block moves enough to be worth starting.
int block_to_move(int threads, i64 bytes_per_warp);

// Adds `base` for any alignment and, if a launch can have lines of whole packs, for aligned tensors.
void add_variants(const OpSpec& spec, Plan& plan, KernelPlan base, bool whole_packs);

void plan_elementwise(const OpSpec& spec, Plan& plan);
// False if the row does not fit in the registers of one block.
bool plan_row(const OpSpec& spec, Plan& plan);
void plan_spread_row(const OpSpec& spec, Plan& plan);
// False if the rows are whole packs or too wide, or if some must not be touched.
bool plan_staged_rows(const OpSpec& spec, Plan& plan);
void plan_small_samples(const OpSpec& spec, Plan& plan, const Sizes& sizes);
void plan_strips(const OpSpec& spec, Plan& plan, const Sizes& sizes);
void plan_short_groups(Plan& plan, const Sizes& sizes);
// For wide_row or columns. `line` is the length of the runs of adjacent elements, or 0 if that comes at launch.
void plan_team(const OpSpec& spec, Plan& plan, Schedule schedule, View view, i64 line);
void plan_folded_pixels(const OpSpec& spec, Plan& plan, const Sizes& sizes);

// A tile is whole groups and whole packs, and no wider than a block.
bool tile_fits(const Plan& plan);
// Whether wide_row can count the packs of a group of these sizes.
bool has_countable_groups(const Plan& plan, const Sizes& sizes);
// The most that a lone block of a pinned size needs in the columns schedule, if it holds no packs. 0 for any other op,
// whose blocks fit on every GPU.
int shared_bytes_to_reduce(const Plan& plan);

using Grid = std::optional<Geometry>(const Plan&, const Sizes&, bool aligned, const Capacity&, kernels::Arguments&);
#define FUSEJIT_ROW(name) Grid name##_grid;
FUSEJIT_ROWS_SCHEDULES(FUSEJIT_ROW)
#undef FUSEJIT_ROW

}  // namespace fusejit::detail::rows
