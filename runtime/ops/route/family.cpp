// The op route: the experts of each row of logits, and their weights.
#include "runtime/ops/route/pick_experts.hpp"
#include "runtime/support/errors.hpp"

namespace fusejit::detail::route {
namespace {

// Returns how many experts stay in the running.
std::int64_t check_groups(const OpSpec& spec) {
  if (spec.groups == 0) {
    if (spec.top_groups == 0 && spec.scores_per_group == 1) return spec.width();
    refuse_key(spec.top_groups != 0 ? "top_groups" : "scores_per_group", "needs \"groups\"");
  }
  if (spec.groups < 1 || spec.groups > kernels::kWarp || spec.width() % spec.groups != 0) {
    refuse_key("groups", "is {}; it should be at most 32, and divide the {} experts", spec.groups, spec.width());
  }
  if (spec.top_groups < 1 || spec.top_groups > spec.groups) {
    refuse_key("top_groups", "is {}; it should be from 1 to the {} groups", spec.top_groups, spec.groups);
  }
  const std::int64_t in_group = spec.width() / spec.groups;
  if (spec.scores_per_group < 1 || spec.scores_per_group > std::min<std::int64_t>(in_group, 2)) {
    refuse_key("scores_per_group", "is {}; it should be 1 or 2, and at most a group's {} experts",
               spec.scores_per_group, in_group);
  }
  return spec.top_groups * in_group;
}

struct RouteFamily final : Family {
  [[nodiscard]] Kind kind(OpKind /*route*/) const override {
    using enum OpKey;
    using enum Role;
    return {.keys = {experts_per_token, scoring, param_dtype, groups, top_groups, scores_per_group, renormalize, eps,
                     factor, y_dtype},
            .tensors = {x, y, indices, choice_bias},
            .implied = {x, y, indices}};
  }

  [[nodiscard]] bool normalizes(const OpSpec& spec) const override { return spec.renormalize; }
  [[nodiscard]] double default_eps(const OpSpec& spec) const override {
    return spec.scoring == Scoring::sigmoid ? 1e-20 : 0;
  }

  void check(OpSpec& spec) const override {
    refuse_f64(spec);
    if (spec.width() < 1 || spec.width() > kernels::kMostRoutedExperts) {
      refuse_key("shape", "is {}; the last axis should be the number of experts, from 1 to {}", to_string(spec.shape),
                 kernels::kMostRoutedExperts);
    }
    if (spec.has(Role::expert_weights)) return;  // the shared checks name that cause
    check_choices(spec);
    if (const std::int64_t running = check_groups(spec); spec.experts_per_token > running) {
      refuse_key("experts_per_token", "is {}; there are only {} experts to choose from", spec.experts_per_token,
                 running);
    }
    if (spec.eps && !spec.renormalize) refuse_key("eps", "needs \"renormalize\"");
    within("in \"launch\"", [&] { return warps_of(spec, pinned_choice(spec)); });
  }

  [[nodiscard]] ChannelAxes channel_axes(const OpSpec& spec) const override {
    return {spec.shape.rank() - 1, spec.shape.rank(), /*trailing=*/true, /*fixed=*/true};
  }

  [[nodiscard]] TensorRule rule_of(const OpSpec& spec, Role role) const override {
    TensorRule rule = Family::rule_of(spec, role);
    if (kOutputs.has(role)) rule.shape.back() = fixed_size(spec.experts_per_token);
    if (role == Role::indices) rule.dtype = DType::int64;
    return rule;
  }

  [[nodiscard]] std::optional<Role> replaced_input(Role /*output*/) const override { return std::nullopt; }

  [[nodiscard]] OpSpec simplest(OpSpec spec) const override {
    spec.shape = {kDynamic, spec.width()};
    return spec;
  }

  [[nodiscard]] OpPlan plan(const OpSpec& spec, Target target, const Choice& choice) const override {
    return plan_experts(spec, target, choice);
  }
} constexpr kFamily;

}  // namespace

constinit const Family& family = kFamily;

}  // namespace fusejit::detail::route
