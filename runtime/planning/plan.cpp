#include "runtime/planning/plan.hpp"

#include <algorithm>
#include <numeric>

#include "runtime/spec/shapes.hpp"
#include "runtime/support/errors.hpp"
#include "runtime/support/integers.hpp"

namespace fusejit::detail {
namespace {

using kernels::kWarp;

constexpr int kAccessBytes = 16;
constexpr int kNarrowestAccessBytes = 8;      // below this, shifting whole accesses is faster
constexpr int kNarrowestTileAccessBytes = 4;  // channels last, a wide pack's statistics take too many registers
constexpr int kElementwiseBlock = 128;
constexpr int kNarrowRowsBlock = 128;
constexpr int kShortGroupsBlock = 128;

constexpr int kDoublePack = 16;
constexpr int kWidestRowBlock = 512;
constexpr int kMostRowPacks = 8;  // in a thread

constexpr int kStagedValues = 32;                           // in a thread
constexpr int kStagedBytes = 256;                           // of shared memory for a thread
constexpr int kMostStagedBytes = 48 << 10;                  // for a block, on every GPU
constexpr int kStagingPaddingBytes = 5 * 2 * kAccessBytes;  // at both ends of each full-size tensor's rows

constexpr int kTeamBlock = 512;
constexpr int kTeamPacks = 4;

constexpr int kWideGroupBytes = 256;  // a channels-last group this wide is read efficiently by itself

int bytes_of(const OpSpec& spec, RoleSet roles) {
  int bytes = 0;
  for (const Role role : spec.tensors.among(roles)) bytes += static_cast<int>(size_of(dtype_of(spec, role)));
  return bytes;
}

// That are read and written for each element of y.
int moved_bytes(const OpSpec& spec) {
  return bytes_of(spec, kFullSize) + (spec.gated ? bytes_of(spec, {Role::x, Role::residual, Role::residual_out}) : 0);
}

// The least power of two from `threads` on with which a block moves `wanted` bytes.
int block_to_move(std::int64_t wanted, int threads, std::int64_t bytes_per_warp) {
  while (threads < kWidestRowBlock && threads / kWarp * bytes_per_warp < wanted) threads *= 2;
  return threads;
}

// Estimates of the registers that one pack takes in a thread.
struct Footprint {
  int lazy;   // while loads are in flight at any alignment, or while results wait for a row's scale
  int eager;  // with the parameters in flight as well
};

Footprint footprint(const OpSpec& spec, const Plan& plan) {
  const int values = plan.pack * (spec.gated ? 2 : 1);
  const auto words = [&](int bytes) { return static_cast<int>(divide_up(std::int64_t{values} * bytes, 4)); };
  const int streams = words(bytes_of(spec, {Role::x, Role::residual}));
  const int results = spec.quantizes(QuantMode::per_token) ? plan.pack * plan.real_bytes / 4 : 0;
  return {.lazy = std::max({2 * streams, plan.held_pack_bytes / 4, results}),
          .eager = std::max(streams, results) + words(bytes_of(spec, kParameters | kModulations))};
}

// The registers that packs may take in a thread of such a block, leaving room for addresses and arithmetic.
int register_budget(int block) { return block <= 256 ? 96 : block <= 512 ? 64 : 16; }

// `line` is the length of the runs of adjacent elements, or 0 if it comes at launch.
int choose_pack(const OpSpec& spec, std::int64_t line, int narrowest_bytes) {
  const auto size = static_cast<int>(size_of(spec.dtype));
  const int widest = kAccessBytes / size;
  // Codes take one byte, so a pack of 16 makes the stores as wide as the loads. Any other output would take two
  // stores that each write half of every sector.
  if (spec.quant && size == 2 && over_trailing_axes(spec) && line % kDoublePack == 0 && !spec.has(Role::residual_out) &&
      !spec.has(Role::y_unquantized) && bytes_of(spec, {Role::residual}) <= size &&
      bytes_of(spec, kParameters) <= 2 * size) {
    return kDoublePack;
  }
  // A narrow layer norm has few lanes, which then still read a whole cache line together.
  if (spec.kind == OpKind::layer_norm && size == 2 && line % kDoublePack == 0 && line > 64 && line < 128 &&
      bytes_of(spec, kFullSize) <= 2 * size && bytes_of(spec, kParameters) <= 2 * size) {
    return kDoublePack;
  }
  if (spec.quantizes(QuantMode::per_group)) return std::max(widest, spec.quant->group_size / kWarp);
  if (line == 0) return widest;
  const auto dividing = static_cast<int>(std::gcd<std::int64_t>(line, widest));
  if (dividing * size >= narrowest_bytes) return dividing;
  return static_cast<int>(std::min<std::int64_t>(widest, power_of_two_above(line)));
}

int block_or(const Plan& plan, int preferred) { return plan.block_pinned() ? plan.choice.block_size : preferred; }

// `whole_packs` says whether a launch can have any lines that packs divide.
void set_variants(Plan& plan, Variant base, bool whole_packs, std::optional<Variant> few_rows = std::nullopt) {
  Variant general = base;
  general.aligned = plan.pack == 1;
  general.whole = plan.schedule == Schedule::row && whole_packs && !general.aligned;
  general.eager = base.eager && general.aligned;
  base.aligned = true;
  if (few_rows) few_rows->aligned = true;
  plan.variants = {general, whole_packs && plan.pack > 1 ? std::optional(base) : std::nullopt,
                   whole_packs ? few_rows : std::nullopt};
}

void plan_elementwise(const OpSpec& spec, Plan& plan) {
  plan.schedule = Schedule::elementwise;
  const int block = block_to_move(kLeastBlockBytes, kElementwiseBlock, kWarp * plan.pack * moved_bytes(spec));
  set_variants(plan, {.block = block_or(plan, block), .packs = 1}, true);
}

// Little work for each thread is fastest, down to where the reduction's shuffles would outweigh it. Of two
// neighbouring choices, the one with fewer idle threads wins.
std::int64_t row_threads(const OpSpec& spec, const Plan& plan, std::int64_t packs) {
  if (plan.choice.row_threads != 0) return std::max(plan.choice.row_threads, plan.min_lanes);
  const bool shares_block = plan.width * moved_bytes(spec) < kLeastBlockBytes && packs <= kMostRowPacks * kWarp;
  const auto threads_for = [&](std::int64_t per_thread) -> std::int64_t {
    const std::int64_t threads = std::min(divide_up(packs, per_thread), shares_block ? kWarp : packs);
    if (threads > kWarp) {
      return block_or(plan, static_cast<int>(std::min<std::int64_t>(round_up(threads, kWarp), kWidestRowBlock)));
    }
    // Four lanes keep each access to whole sectors, but the moments of a tiny row cost more to join than that saves.
    const bool tiny = spec.subtracts_mean() && plan.width * size_of(spec.dtype) < 48;
    return power_of_two_above(
        std::max<std::int64_t>({threads, std::min<std::int64_t>(packs, tiny ? 2 : 4), plan.min_lanes}));
  };

  const int stream_bytes = plan.pack * bytes_of(spec, {Role::x, Role::residual});
  // A ragged row takes more instructions, so it can spare fewer. In few lanes, its accesses would scatter.
  const bool ragged = plan.width % plan.pack != 0 && packs > kWarp;
  const std::int64_t enough =
      ragged ? std::max(64 / stream_bytes, 3) : divide_up(spec.subtracts_mean() || packs > 256 ? 32 : 16, stream_bytes);
  const std::int64_t least = std::max<std::int64_t>(enough, plan.row_scale && packs > 256 ? 2 : 1);  // two reductions
  const auto covered = [&](std::int64_t threads) { return round_up(packs, threads); };
  const std::int64_t more_threads = threads_for(std::min<std::int64_t>(least, 5));
  const std::int64_t fewer_threads = threads_for(std::min<std::int64_t>(least, 5) + 1);
  return covered(more_threads) * 10 <= covered(fewer_threads) * 11 ? more_threads : fewer_threads;
}

// False if the row does not fit in the registers of one block.
bool plan_row(const OpSpec& spec, Plan& plan) {
  const std::int64_t packs = std::max<std::int64_t>(divide_up(plan.width, plan.pack), 1);
  const Footprint registers = footprint(spec, plan);
  const std::int64_t threads = row_threads(spec, plan, packs);
  const int block = threads > kWarp ? static_cast<int>(threads)
                                    : block_or(plan, block_to_move(kLeastBlockBytes * 3 / 2, kNarrowRowsBlock,
                                                                   kWarp / threads * plan.width * moved_bytes(spec)));
  const std::int64_t per_thread = divide_up(packs, threads);
  if (per_thread * registers.lazy > register_budget(block) || per_thread > kMostRowPacks) return false;

  plan.schedule = Schedule::row;
  plan.row_threads = static_cast<int>(threads);
  const Variant many{.block = block, .packs = static_cast<int>(per_thread)};
  const Variant few{.block = threads > kWarp ? block : block_or(plan, kWarp), .packs = many.packs, .eager = true};
  const bool eager_helps = spec.tensors.among(kParameters | kModulations).any() &&
                           per_thread * registers.eager <= register_budget(block) * 3 / 2;
  set_variants(plan, many, plan.width % plan.pack == 0, eager_helps ? std::optional(few) : std::nullopt);
  return true;
}

// Nothing if a row is too wide for a warp. Such rows gain little, since shifting costs them less.
std::optional<Variant> stage_rows(const OpSpec& spec, Plan& plan) {
  const int most_values = std::min(kStagedValues, kStagedBytes / moved_bytes(spec));
  const std::int64_t threads =
      plan.choice.row_threads != 0 ? plan.choice.row_threads : power_of_two_above(divide_up(plan.width, most_values));
  const std::int64_t values = divide_up(plan.width, threads);
  const int block = block_or(plan, kNarrowRowsBlock);
  const std::int64_t round_bytes = block / threads * plan.width * moved_bytes(spec);
  if (threads > kWarp || values > 2 * kStagedValues || round_bytes > kMostStagedBytes) return std::nullopt;

  plan.row_threads = static_cast<int>(threads);
  plan.rounds = static_cast<int>(divide_up(kLeastBlockBytes * 3 / 2, round_bytes));
  plan.staged_bytes = static_cast<int>(plan.rounds * round_bytes) + kStagingPaddingBytes;
  return Variant{.block = block, .packs = static_cast<int>(divide_up(values, plan.pack))};
}

// False if the rows are whole packs, or too wide.
bool plan_staged_rows(const OpSpec& spec, Plan& plan) {
  if (plan.width % plan.pack == 0) return false;
  const std::optional<Variant> variant = stage_rows(spec, plan);
  if (!variant) return false;
  plan.schedule = Schedule::staged_rows;
  plan.variants = {variant};
  return true;
}

// The columns of a strided axis are staged as rows, if a block can take all those of a sample.
void plan_small_samples(const OpSpec& spec, Plan& plan, const Sizes& sizes) {
  if (sizes.channels == 0) return;
  plan.width = sizes.channels;
  const std::optional<Variant> variant = stage_rows(spec, plan);
  if (variant && sizes.spatial <= plan.rows_in_block(*variant)) {
    plan.variants[static_cast<std::size_t>(Use::small_samples)] = variant;
  }
}

void plan_team(const OpSpec& spec, Plan& plan, Schedule schedule, std::int64_t line) {
  plan.schedule = schedule;
  const int block = block_or(plan, kTeamBlock);
  const Footprint registers = footprint(spec, plan);
  const int packs = std::clamp(register_budget(block) / 2 / registers.lazy, 1, kTeamPacks);
  const bool eager = schedule == Schedule::wide_row && packs * registers.eager <= register_budget(block);
  // A channels-last tile keeps each column's statistics and parameters in registers, beside its packs.
  const bool roomy =
      plan.block_pinned() || (schedule == Schedule::columns && plan.view == View::channels_last && packs > 2);
  set_variants(plan, {.block = block, .packs = packs, .min_blocks = roomy ? 1 : 2, .eager = eager},
               line % plan.pack == 0);
  if (schedule == Schedule::columns && plan.view == View::channels_last && line % plan.pack == 0) {
    plan.variants[static_cast<std::size_t>(Use::resident)] = {
        .block = block, .packs = packs, .min_blocks = plan.block_pinned() ? 1 : 2, .aligned = true, .resident = true};
  }
}

// `sizes` leaves out the axes that are -1, so it holds the least that a launch can have.
void plan_short_groups(const OpSpec& spec, Plan& plan, const Sizes& sizes) {
  const bool fills_words = plan.pack * size_of(spec.dtype) >= 4;  // or there would be gaps in shared memory
  if (!fills_words || plan.group_width * sizes.spatial > kLongestShortGroup) return;
  plan.variants[static_cast<std::size_t>(Use::short_groups)] = {
      .block = block_or(plan, kShortGroupsBlock), .packs = 1, .aligned = true};
}

// A tile is whole groups and whole packs, and no wider than a block.
bool tile_fits(const Plan& plan) {
  const int block = block_or(plan, kTeamBlock / 2);
  return std::lcm<std::int64_t>(plan.group_width, plan.pack) / plan.pack <= block &&
         block * plan.parts() * plan.statistic_bytes <= kMaxRunBytes;
}

DType held_dtype(const OpSpec& spec) {
  if (spec.has(Role::residual)) return dtype_of(spec, Role::residual);
  return spec.has(Role::input_bias) || spec.has(Role::x_gate) ? spec.real_dtype() : spec.dtype;
}

}  // namespace

int Plan::runs_in_whole_packs(std::int64_t length) const {
  return pack >> std::min(std::countr_zero(static_cast<std::uint64_t>(length)), floor_log2(pack));
}

int Plan::parts() const {
  const int runs = runs_in_whole_packs(group_width);
  return group_width > pack ? std::min(runs, 2) : runs;
}

Plan make_plan(const OpSpec& spec, Target target, const Choice& choice) {
  const Sizes sizes = sizes_of(spec, spec.shape);
  Plan plan{.target = target, .choice = choice, .held = held_dtype(spec)};
  plan.row_scale = spec.quantizes(QuantMode::per_token);
  plan.real_bytes = static_cast<int>(size_of(spec.real_dtype()));
  plan.statistic_bytes = plan.real_bytes * (spec.subtracts_mean() ? 4 : 1);
  plan.normalizer_bytes = plan.statistic_bytes / (spec.subtracts_mean() && size_of(spec.dtype) == 2 ? 2 : 1);
  const auto use_pack_for = [&](std::int64_t line, int narrowest_bytes = kNarrowestAccessBytes) {
    plan.pack = choice.pack_size != 0 ? choice.pack_size : choose_pack(spec, line, narrowest_bytes);
    plan.held_pack_bytes = std::max(plan.pack * static_cast<int>(size_of(plan.held)), 4) * (spec.gated ? 2 : 1);
    plan.min_lanes = spec.quantizes(QuantMode::per_group) ? spec.quant->group_size / plan.pack : 1;
  };
  if (spec.kind == OpKind::group_norm) plan.group_width = sizes.channels / spec.groups;

  if (!spec.normalizes() && !spec.quantizes(QuantMode::per_token)) {
    use_pack_for(0);
    plan_elementwise(spec, plan);
  } else if (over_trailing_axes(spec)) {
    plan.width = sizes.channels / (spec.gated ? 2 : 1);
    use_pack_for(plan.width);
    const bool fits_block = !choice.wide_row && (plan_staged_rows(spec, plan) || plan_row(spec, plan));
    if (!fits_block) plan_team(spec, plan, Schedule::wide_row, plan.width);
  } else if (sizes.channels_last) {
    plan.view = View::channels_last;
    use_pack_for(sizes.channels, kNarrowestTileAccessBytes);
    if (plan.group_width * static_cast<int>(size_of(spec.dtype)) < kWideGroupBytes && tile_fits(plan) &&
        !choice.wide_row) {
      plan_team(spec, plan, Schedule::columns, sizes.channels);
    } else {
      use_pack_for(plan.group_width);
      plan_team(spec, plan, Schedule::wide_row, plan.group_width);
    }
  } else {
    plan.view = View::channels_first;
    use_pack_for(has_fixed_lines(spec) ? sizes.spatial : 0);
    if (spec.kind == OpKind::group_norm) {
      plan_team(spec, plan, Schedule::wide_row, 0);
      plan_short_groups(spec, plan, sizes);
    } else {
      plan_team(spec, plan, Schedule::columns, 0);
      plan.may_fold = plan.pack > 1 && (!has_fixed_lines(spec) || sizes.spatial % plan.pack != 0);
      plan_small_samples(spec, plan, sizes);
    }
  }
  return plan;
}

std::string_view to_string(Schedule schedule) {
  constexpr std::array<std::string_view, 6> kNames{"elementwise", "row",     "staged_rows",
                                                   "wide_row",    "columns", "short_groups"};
  return kNames[static_cast<std::size_t>(schedule)];
}

std::string_view to_string(View view) {
  constexpr std::array<std::string_view, 4> kNames{"trailing", "channels_first", "channels_last", "short_lines"};
  return kNames[static_cast<std::size_t>(view)];
}

std::string_view to_string(Use use) {
  constexpr std::array<std::string_view, 6> kNames{"any alignment", "aligned", "few rows",
                                                   "resident",      "aligned", "small samples"};
  return kNames[static_cast<std::size_t>(use)];
}

}  // namespace fusejit::detail
