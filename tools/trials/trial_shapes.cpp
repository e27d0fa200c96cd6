#include "tools/trials/trial_shapes.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "runtime/planning/h100_fit.hpp"
#include "tools/reference/random_inputs.hpp"

namespace fusejit::tools {
namespace {

using detail::product;
using detail::Schedule;
using detail::Variant;

constexpr int kSmallGpuSms = 4;
constexpr int kSmallSampleElements = 600000;  // that such a trial may have beyond the others

// Gives the -1 axes from `first_axis` on random sizes, for about `elements` in all; earlier ones get 1. Fixed axes
// count as at least `least_fixed` elements, which spares narrow ops millions of rows.
Dims draw_shape(const OpSpec& spec, Dice& dice, std::int64_t elements, int first_axis = 0,
                std::int64_t least_fixed = 64) {
  Dims shape = spec.shape;
  auto open = std::count(shape.begin() + first_axis, shape.end(), kDynamic);
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] != kDynamic) continue;
    const double room = static_cast<double>(elements) / static_cast<double>(std::max(product(shape), least_fixed));
    const auto even_share = static_cast<std::int64_t>(std::ceil(std::pow(room, 1.0 / static_cast<double>(open))));
    shape[axis] = axis < first_axis ? 1 : (--open == 0 ? even_share : dice.between(1, even_share));
  }
  return shape;
}

// Makes the last axis a multiple of every pack size, if it is -1. Where pixels may fold, it is their last axis.
Dims with_whole_packs(const OpSpec& spec, const detail::Plan& plan, Dims shape) {
  const int last = shape.rank() - (plan.kernels.back().folds_pixels ? 2 : 1);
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

}  // namespace

Dice dice_for(const OpSpec& spec) { return Dice(std::hash<std::string>{}(spec.name)); }

std::vector<Dims> trial_shapes(const OpSpec& spec, const detail::Plan& plan, const detail::Capacity& gpu,
                               bool past_shared_memory, Dice& dice) {
  const std::int64_t full = std::int64_t{gpu.sms} * 20000;
  // The widest rows get more, which in f64 is too much to read twice from L2.
  const std::int64_t most = plan.width > detail::kMaxInvariantWidth ? full * 5 / 4 : full;
  std::vector<Dims> shapes{draw_shape(spec, dice, 500), with_whole_packs(spec, plan, draw_shape(spec, dice, full / 16)),
                           with_whole_packs(spec, plan, draw_shape(spec, dice, most))};
  if (past_shared_memory && plan.general().has_teams()) {
    const int first_axis = over_trailing_axes(spec) ? 0 : 1;
    const auto on_chip = static_cast<std::int64_t>(std::size_t{1} * gpu.sms * gpu.shared_per_sm / size_of(spec.dtype));
    // A small GPU gets larger multiples of its shared memory, which cost it little.
    const std::int64_t chips = std::clamp<std::int64_t>(spec.groups + 1, 2, gpu.sms > kSmallGpuSms ? 3 : 5);
    shapes.push_back(draw_shape(spec, dice, full, first_axis, 1));
    shapes.push_back(with_whole_packs(spec, plan, draw_shape(spec, dice, on_chip * chips, first_axis, 1)));
  }
  if (plan.find(Schedule::short_groups, Variant::aligned) != nullptr && spec.shape[0] == kDynamic) {
    const std::int64_t samples = 35 * gpu.sms / spec.groups + 3;  // some dozens of groups for each SM
    for (const std::int64_t line : {1, 4, 49, 196}) {
      if (plan.group_width * line <= detail::h100::kLongestShortGroup) {
        shapes.push_back(with_small_samples(spec, samples, line));
      }
    }
  }
  if (plan.general().schedule == Schedule::columns) {
    const std::int64_t samples = plan.general().has_strided_axis() ? gpu.sms / 4 + 1 : 25 * gpu.sms + 1;
    for (const std::int64_t size : {3, 13, 70, 301}) {
      const Dims shape = with_small_samples(spec, samples, size);
      if (product(shape) <= full + kSmallSampleElements) shapes.push_back(shape);
    }
  }
  if (plan.kernels.back().folds_pixels) {
    const auto least = static_cast<std::int64_t>(detail::h100::kFoldedSampleBytes / size_of(spec.dtype));
    const std::int64_t sample = std::max(full / 2, least);
    const std::int64_t pixels = sample / spec.shape[spec.shape.rank() - 1] + 1;
    shapes.push_back(with_whole_packs(spec, plan, with_small_samples(spec, 2, pixels)));
  }
  shapes.erase(std::ranges::unique(shapes).begin(), shapes.end());
  return shapes;
}

}  // namespace fusejit::tools
