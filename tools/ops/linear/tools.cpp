// The random inputs, the trials and the tuner's choices for linear.
#include <random>

#include "runtime/ops/linear/narrow_weights.hpp"
#include "runtime/ops/linear/stream_weights.hpp"
#include "tools/ops/family.hpp"
#include "tools/reference/experts.hpp"

namespace fusejit::tools::linear {
namespace {

using namespace detail;
using namespace detail::linear;

// By expert.
std::vector<bool> chosen_experts(const OpSpec& spec, const HostTensors& inputs) {
  std::vector<bool> chosen(spec.num_experts);
  for (std::int64_t pair = 0; pair < inputs.at(Role::experts).count(); ++pair) {
    if (const std::int64_t expert = expert_of(spec, inputs, pair); expert >= 0) chosen[expert] = true;
  }
  return chosen;
}

// Scales that lie within a factor of two of `middle`.
void draw_scales(HostTensor& scales, double middle, std::uint64_t seed) {
  constexpr std::size_t kPeriod = 10007;
  const bool is_packed = scales.dtype == DType::int32;
  HostTensor drawn(is_packed ? DType::fp8_e8m0 : scales.dtype, {kPeriod});
  std::mt19937_64 generator(seed);
  std::uniform_real_distribution<double> exponent(-1, 1);
  for (std::int64_t i = 0; i < drawn.count(); ++i) drawn.set(i, middle * std::exp2(exponent(generator)));
  for (std::size_t at = 0; at < scales.bytes.size(); ++at) scales.bytes[at] = drawn.bytes[at % drawn.bytes.size()];
}

// As a model's weights do, these keep the results of order 1. Codes use their range, as far as the scales can undo it.
void draw_weight(const OpSpec& spec, const WeightRow& row, HostTensors& inputs, const Draw& draw) {
  const DType dtype = weight_dtype_of(spec);
  const bool has_static = spec.has(row.static_scale);
  const DType of_scales = scale_grid_of(spec).dtype;
  const double wanted = 1 / std::sqrt(spec.width());
  const double least_scale = has_static || size_of(of_scales) == 4 || of_scales == DType::fp8_e8m0 ? 0 : 0x1p-7;
  double spread = has_static || spec.has(row.scale) ? format_of(dtype).limit / 3.0 : wanted;
  if (least_scale != 0) spread = std::min(spread, wanted / least_scale);
  HostTensor& weight = inputs.at(row.weight);
  weight = random_tensor(dtype, weight.shape, draw.seed_for(row.weight), spread);
  if (spec.has(row.scale)) {
    draw_scales(inputs.at(row.scale), has_static ? 1 : wanted / spread, draw.seed_for(row.scale));
  }
  if (has_static) draw_scales(inputs.at(row.static_scale), wanted / spread, draw.seed_for(row.static_scale));
}

struct Tools final : FamilyTools {
  void complete_inputs(const OpSpec& spec, HostTensors& inputs, const Draw& draw) const override {
    for (const WeightRow& row : weights_of(spec)) draw_weight(spec, row, inputs, draw);
    draw_choices(spec, inputs, draw);
  }

  void poison_unread(const OpSpec& spec, HostTensors& inputs) const override {
    if (!has_experts(spec)) return;
    for (const WeightRow& row : weights_of(spec)) {
      for (const Role role : spec.tensors.among(row.roles())) {
        if (role == row.scale && spec.swizzled_scales) continue;  // whose tiles mix the experts
        poison_slices(inputs.at(role), chosen_experts(spec, inputs));
      }
    }
    if (!sums_experts(spec)) return;
    std::vector<bool> has_expert(inputs.at(Role::experts).count());
    for (std::int64_t pair = 0; pair < std::ssize(has_expert); ++pair) {
      has_expert[pair] = expert_of(spec, inputs, pair) >= 0;
    }
    for (const Role role : {Role::x, Role::expert_weights}) poison_slices(inputs.at(role), has_expert);
  }

  [[nodiscard]] std::int64_t touched(const OpSpec& spec, const HostTensors& inputs, Role role) const override {
    const std::int64_t all = FamilyTools::touched(spec, inputs, role);
    if (!has_experts(spec) || row_for(role) == nullptr) return all;
    return all / spec.num_experts * std::ranges::count(chosen_experts(spec, inputs), true);
  }

  // One row, a few, and more than a block takes.
  std::vector<Dims> trial_shapes(const BoundOp& op, bool /*past_shared_memory*/, Dice& dice) const override {
    std::vector<Dims> shapes;
    for (const std::int64_t rows : {std::int64_t{1}, dice.between(2, 12), dice.between(17, 31)}) {
      shapes.push_back(draw_shape(op.spec, dice, rows * product(op.spec.shape, row_axes_of(op.spec)), 0, 1));
    }
    return shapes;
  }

  Course course_of(const BoundOp& op, Binding& binding) const override {
    const auto& arguments = binding.as<kernels::LinearArguments>();
    const OpPlan plan = plan_of(op.spec, op.target, op.choice);
    const std::string path = fmt::format(
        "stream_weights {}", !has_experts(op.spec) ? "" : (sums_experts(op.spec) ? "summing " : "listing "));
    Paths paths{path + plan.kernels[binding.geometry.kernel].variant};
    const std::int64_t visits = sums_experts(op.spec) ? std::min(op.spec.experts_per_token, op.spec.num_experts) : 1;
    if (arguments.span < sizes_of(op.spec, op.target, op.choice).chunks * visits) paths.insert(path + "reread");
    if (arguments.group_panels * arguments.sharers.value < arguments.panels) paths.insert(path + "groups");
    return {paths};
  }

  [[nodiscard]] std::vector<Choice> choices(const OpSpec& /*spec*/, Target /*target*/) const override {
    return {{.block_size = 128}, {.block_size = 256}, {.block_size = 512}};
  }
} constexpr kTools;

}  // namespace

constinit const FamilyTools& family_tools = kTools;

}  // namespace fusejit::tools::linear
