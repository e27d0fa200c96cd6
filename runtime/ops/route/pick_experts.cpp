#include "runtime/ops/route/pick_experts.hpp"

#include "runtime/dispatch/row_strides.hpp"

namespace fusejit::detail::route {
namespace {

using kernels::kWarp;
using kernels::RouteArguments;

constexpr int kWarps = 4;  // one for each of an SM's schedulers
constexpr int kMostWarps = 8;

class BoundRoute final : public BoundOp {
 public:
  BoundRoute(const OpSpec& op, Target op_target, const Choice& op_choice, const Capacity& gpu)
      : BoundOp(op, op_target, op_choice, gpu, sizeof(RouteArguments)) {
    auto& arguments = initial_.as<RouteArguments>();
    place(Role::x, arguments.x.begin, 0);
    place(Role::y, arguments.y.begin, 0);
    place(Role::indices, arguments.indices.begin, 0);
    place(Role::choice_bias, arguments.choice_bias, 0);
    arguments.release_successor = spec.pdl;
    bind_scalars(scalars_, initial_);
  }

  void bind_layout(const OperandList& operands, const Spans& spans, bool /*aligned*/, const Capacity& /*available*/,
                   Binding& binding) const override {
    const int last_axis = spec.shape.rank() - 1;
    const std::int64_t rows = binding.as<RouteArguments>().rows = product(operands[Role::x].shape, 0, last_axis);
    if (rows == 0) return;
    bind_row_strides<RouteArguments>(*this, operands, spans, spec.tensors - kParameters, last_axis, binding);
    const int warps = warps_of(spec, choice);
    binding.geometry = {.threads = warps * kWarp, .blocks = divide_up(rows, warps)};
  }

  void bind_scalars(const Scalars& scalars, Binding& binding) const override {
    auto& arguments = binding.as<RouteArguments>();
    arguments.eps = static_cast<float>(scalars.eps);
    arguments.factor = static_cast<float>(scalars.factor);
  }
};

}  // namespace

int warps_of(const OpSpec& spec, const Choice& choice) { return pinned_warps(spec, choice, kWarps, kMostWarps); }

OpPlan plan_experts(const OpSpec& spec, Target target, const Choice& choice) {
  const int warps = warps_of(spec, choice);
  KernelSource source{"route", "pick_experts", describe(Variant::any_alignment), "RouteArguments", warps * kWarp};
  source.type("Bias", name_of(dtype_of(spec, Role::choice_bias)));
  source.constant("kExperts", spec.width());
  source.constant("kChoices", spec.experts_per_token);
  source.constant("kGroups", std::max<std::int64_t>(spec.groups, 1));
  source.constant("kTopGroups", std::max<std::int64_t>(spec.top_groups, 1));
  source.constant("kScoresPerGroup", spec.scores_per_group);
  source.constant("kRanksScores", ranks_scores(spec));
  source.constant("kSoftmax", spec.scoring == Scoring::softmax);
  source.constant("kRenormalizes", spec.renormalize);
  source.constant("kHasBias", spec.has(Role::choice_bias));
  OpPlan plan{fmt::format("pick_experts schedule, {} rows a block", warps), sizeof(RouteArguments), 0};
  plan.kernels = {source};
  plan.bind = [=](const Capacity& capacity) { return std::make_unique<BoundRoute>(spec, target, choice, capacity); };
  return plan;
}

}  // namespace fusejit::detail::route
