// The trials and the tuner's choices for the row pipeline.
#include <utility>

#include "runtime/ops/rows/fit.hpp"
#include "runtime/ops/rows/plan.hpp"
#include "runtime/spec/rope.hpp"
#include "tools/ops/family.hpp"
#include "tools/ops/rows/combining.hpp"
#include "tools/reference/random_inputs.hpp"

namespace fusejit::tools::rows {
namespace {

using namespace detail;
using namespace detail::rows;
using kernels::kWarp;

constexpr int kSmallGpuSms = 4;
constexpr int kSmallSampleElements = 600000;  // that such a trial may have beyond the others
constexpr std::int64_t kNarrowestWideRow = 8192;

// Makes the last axis a multiple of every pack size, if it is -1; where pixels may fold, the pixels' last axis.
Dims with_whole_packs(const OpSpec& spec, const Plan& plan, Dims shape) {
  const int last = shape.rank() - (plan.folds_pixels() ? 2 : 1);
  if (spec.shape[last] == kDynamic) shape[last] = (shape[last] + 15) / 16 * 16;
  return shape;
}

// `samples` on the first axis and `size` on the last of the others, where they are -1.
Dims with_small_samples(const OpSpec& spec, std::int64_t samples, std::int64_t size) {
  Dims shape = with_dynamic_sizes(spec.shape, 1);
  if (spec.shape[0] == kDynamic) shape[0] = samples;
  for (int axis = shape.rank() - 1; axis > 0; --axis) {
    if (spec.shape[axis] == kDynamic) shape[axis] = std::exchange(size, 1);
  }
  return shape;
}

void add_row_choices(std::int64_t width, int pack, std::vector<Choice>& choices) {
  for (const int packs_in_thread : {1, 2, 3, 4, 6}) {
    const std::int64_t threads = divide_up(divide_up(width, pack), packs_in_thread);
    if (threads <= kWarp) {
      const auto lanes = static_cast<int>(power_of_two_above(threads));
      for (const int block : {0, 256}) {
        choices.push_back({.pack_size = pack, .block_size = block, .row_threads = lanes});
      }
    } else if (threads <= 1024) {
      choices.push_back({.pack_size = pack, .row_threads = static_cast<int>(round_up(threads, kWarp))});
    }
  }
}

struct Tools final : FamilyTools {
  void complete_inputs(const OpSpec& spec, HostTensors& inputs, const Draw& draw) const override {
    draw_choices(spec, inputs, draw);
  }

  void poison_unread(const OpSpec& spec, HostTensors& inputs) const override {
    FamilyTools::poison_unread(spec, inputs);
    if (!combines(spec)) return;
    std::vector<bool> is_read(inputs.at(Role::expert_weights).count());
    for (std::int64_t choice = 0; choice < std::ssize(is_read); ++choice) {
      const std::int64_t source = source_of(spec, inputs, choice);
      if (source >= 0) is_read[source] = true;
      if (source < 0) inputs.at(Role::expert_weights).set(choice, NAN);
    }
    poison_slices(inputs.at(Role::x), is_read);
  }

  [[nodiscard]] bool is_batch_invariant(const OpSpec& spec) const override {
    return FamilyTools::is_batch_invariant(spec) && !spec.has(Role::sources);
  }

  [[nodiscard]] std::int64_t index_bound(const OpSpec& spec, const HostTensors& inputs, Role role) const override {
    return role == Role::sources ? inputs.at(role).count() : FamilyTools::index_bound(spec, inputs, role);
  }

  std::vector<Dims> trial_shapes(const BoundOp& op, bool past_shared_memory, Dice& dice) const override {
    const OpSpec& spec = op.spec;
    const Capacity& gpu = op.capacity;
    const Plan plan = make_plan(spec, op.target, op.choice);
    const std::int64_t full = std::int64_t{gpu.sms} * kElementsPerSm;
    // The widest rows get more, which in f64 is too much to read twice from L2.
    const std::int64_t most = plan.width > detail::kMaxInvariantWidth ? full * 5 / 4 : full;
    std::vector<Dims> shapes{draw_shape(spec, dice, 500),
                             with_whole_packs(spec, plan, draw_shape(spec, dice, full / 16)),
                             with_whole_packs(spec, plan, draw_shape(spec, dice, most))};
    if (past_shared_memory && plan.general().has_teams()) {
      const int first_axis = over_trailing_axes(spec) ? 0 : 1;
      const auto on_chip =
          static_cast<std::int64_t>(std::size_t{1} * gpu.sms * gpu.shared_per_sm / size_of(spec.dtype));
      // A small GPU gets larger multiples of its shared memory, which cost it little.
      const std::int64_t chips = std::clamp<std::int64_t>(spec.groups + 1, 2, gpu.sms > kSmallGpuSms ? 3 : 5);
      shapes.push_back(draw_shape(spec, dice, full, first_axis, 1));
      shapes.push_back(with_whole_packs(spec, plan, draw_shape(spec, dice, on_chip * chips, first_axis, 1)));
    }
    if (plan.schedules.has(Schedule::short_groups) && spec.shape[0] == kDynamic) {
      const std::int64_t samples = 35 * gpu.sms / spec.groups + 3;  // some dozens of groups for each SM
      for (const std::int64_t line : {1, 3, 4, 9, 24, 49, 196}) {
        if (plan.group_width * line <= fit::kLongestShortGroup) {
          shapes.push_back(with_small_samples(spec, samples, line));
        }
      }
    }
    if (plan.schedule == Schedule::columns) {
      const std::int64_t samples = plan.general().has_strided_axis() ? gpu.sms / 4 + 1 : 25 * gpu.sms + 1;
      for (const std::int64_t size : {3, 13, 70, 301}) {
        const Dims shape = with_small_samples(spec, samples, size);
        if (product(shape) <= full + kSmallSampleElements) shapes.push_back(shape);
      }
    }
    if (plan.folds_pixels()) {
      const auto least = static_cast<std::int64_t>(fit::kFoldedSampleBytes / size_of(spec.dtype));
      const std::int64_t sample = std::max(full / 2, least);
      const std::int64_t pixels = sample / spec.shape[spec.shape.rank() - 1] + 1;
      shapes.push_back(with_whole_packs(spec, plan, with_small_samples(spec, 2, pixels)));
    }
    return shapes;
  }

  Course course_of(const BoundOp& op, Binding& binding) const override {
    const KernelPlan kernel = make_plan(op.spec, op.target, op.choice).kernels[binding.geometry.kernel];
    const kernels::TeamArguments& team = binding.as<kernels::Arguments>().team;
    const std::string path = fmt::format("{} {} ", name_of(kernel.schedule), name_of(kernel.view));
    Paths paths{path + std::string(kernel.interleaved ? "small samples" : describe(kernel.variant)),
                path + std::array{"alone", "cluster", "cooperative", "two launches"}[static_cast<int>(team.link)]};
    if (team.held_trips < team.trips) {
      paths.insert(path + "reread");
      if (kernel.has_ring) paths.insert(path + "laps");
    }
    if (binding.as<kernels::Arguments>().ahead.blocks > 0) paths.insert(path + "ahead");
    if (kernel.rows.threads > kWarp && kernel.block > kernel.rows.threads && kernel.schedule == Schedule::row) {
      paths.insert(path + "in pairs");
    }
    if (kernel.variant == Variant::resident && team.link == kernels::Link::launches) {
      paths.insert(path + "resident in two launches");
    }
    if (team.folded_lines > 1) paths.insert(path + "folded");
    if (kernel.folds_pixels) paths.insert(path + "folded, " + std::string(describe(kernel.variant)));
    if (team.samples_abreast > 1) paths.insert(path + "abreast");
    return {paths, kernel.spread ? "" : name_of(kernel.schedule)};
  }

  [[nodiscard]] std::vector<Choice> choices(const OpSpec& spec, Target target) const override {
    const Plan planned = make_plan(spec, target);
    std::vector<Choice> choices;
    for (const int pack : packs_to_try(spec, planned.pack)) {
      if (planned.width > 0) add_row_choices(planned.width, pack, choices);
      if (planned.schedule == Schedule::elementwise) {
        for (const int block : {64, 128, 256, 512}) choices.push_back({.pack_size = pack, .block_size = block});
      }
    }
    if (planned.general().has_teams()) {
      for (const int block : {128, 256, 512}) choices.push_back({.block_size = block});
      const int wider = std::min(2 * planned.pack, spec.widest_pack());
      if (!spec.rope || rope_allows_pack(spec, wider)) choices.push_back({.pack_size = wider});
    }
    if (planned.width >= kNarrowestWideRow || planned.view == View::channels_last) {
      choices.push_back({.wide_row = true});
    }
    return choices;
  }
} constexpr kTools;

}  // namespace

constinit const FamilyTools& family_tools = kTools;

}  // namespace fusejit::tools::rows
