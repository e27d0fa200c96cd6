// The op linear: a norm, the product with up to three weights, and a bias, a gate and a residual after it.
#include "runtime/ops/linear/narrow_weights.hpp"
#include "runtime/ops/linear/stream_weights.hpp"
#include "runtime/support/errors.hpp"

namespace fusejit::detail::linear {
namespace {

constexpr RoleSet kNormInputs{Role::norm_weight, Role::norm_bias, Role::input_norm_weight, Role::residual};

constexpr const char* kNeedsExperts = "needs \"num_experts\", and weights with an axis of experts";

void check_sizes(const OpSpec& spec) {
  check_fixed_axes(spec);
  if (spec.width() == 0) refuse_key("shape", "is {}; the last axis of linear should not be 0", to_string(spec.shape));
  std::int64_t room = kMaxWidth;
  for (const WeightRow& row : weights_of(spec)) {
    const std::int64_t columns = spec.*row.columns;
    if (columns < 1 || columns > room) {
      refuse_key(name_of(row.key), "is {}; each weight should have at least 1 output, and all at most 2^30", columns);
    }
    room -= columns;
  }
}

void check_gate(const OpSpec& spec) {
  if (spec.out_features3 != 0) refuse_key("gated", "takes one weight or two, and not three");
  if (spec.out_features2 == 0) {
    if (spec.out_features % 2 == 0) return;
    refuse_key("out_features", "is {}; one weight with both gates and values needs an even number", spec.out_features);
  }
  if (spec.out_features2 != spec.out_features) {
    refuse_key("out_features2", "is {}; the values of a gate should be as many as its {} gates", spec.out_features2,
               spec.out_features);
  }
  if (spec.gate_layout != GateLayout::halves) refuse_key("gate_layout", "needs one weight, and the op has two");
}

void check_experts(OpSpec& spec) {
  constexpr std::int64_t kWidestExpert = 1 << 20;
  check_choices(spec);
  if (spec.constant_weights) refuse_key("constant_weights", "cannot be combined with \"num_experts\"");
  // The kernels count the stages of all visits in 31 bits.
  if (outputs_of(spec) * spec.width() > kMaxWidth || std::max(outputs_of(spec), spec.width()) > kWidestExpert) {
    refuse_key("num_experts", "needs experts of at most 2^20 inputs and outputs, whose product is at most 2^30");
  }
  if (!sums_experts(spec)) {
    if (spec.shape.rank() == Dims::kMaxRank) {
      refuse_key("shape", "has 8 axes, and y would have one more for the experts");
    }
  } else if (normalizes(spec) || spec.gated || spec.activation != Activation::none) {
    refuse_key("inputs", "expert_weights cannot be combined with a norm, an activation or a gate");
  }
}

// Of a tensor with `last` after x's rows and, with `by_slot`, a row's experts.
TensorRule by_row(const OpSpec& spec, Role role, DType dtype, bool by_slot, std::optional<std::int64_t> last) {
  TensorRule rule{role, dtype, {}};
  for (int axis = 0; axis < row_axes_of(spec); ++axis) rule.shape.push_back({axis, axis + 1});
  if (by_slot) rule.shape.push_back(fixed_size(spec.experts_per_token));
  if (last) rule.shape.push_back(fixed_size(*last));
  rule.strided_axes = static_cast<int>(rule.shape.size()) - 1;
  return rule;
}

struct LinearFamily final : Family {
  [[nodiscard]] Kind kind(OpKind /*linear*/) const override {
    using enum OpKey;
    using enum Role;
    const KeySet of_weights{out_features, out_features2, out_features3, transposed, constant_weights};
    const KeySet of_codes{weight_dtype, weight_scale_dtype, weight_group_size, weight_group_outputs, swizzled_scales};
    const KeySet of_experts{num_experts, experts_per_token, expert_weights_dtype};
    const KeySet of_norm{norm_kind,      eps,           param_dtype,        residual_dtype,
                         residual_alpha, weight_offset, round_before_weight};
    const KeySet of_result{activation, gated, gate_layout, gate_limit, up_offset, y_dtype};
    return {.keys = of_weights | of_codes | of_experts | of_norm | of_result,
            .tensors = kNormInputs | kGroupScales | kStaticScales |
                       RoleSet{x, y, weight, weight2, weight3, bias, bias2, bias3, residual_out, y_residual, experts,
                               expert_weights},
            .implied = {x, y, weight, weight2, weight3, experts}};
  }

  [[nodiscard]] bool normalizes(const OpSpec& spec) const override { return spec.norm_kind != NormKind::none; }
  [[nodiscard]] bool has_norm_weights(const OpSpec& spec) const override {
    return spec.has(Role::norm_weight) || spec.has(Role::input_norm_weight);
  }
  [[nodiscard]] double default_eps(const OpSpec& spec) const override {
    return spec.norm_kind == NormKind::layer ? 1e-5 : 1e-6;
  }

  void check(OpSpec& spec) const override {
    refuse_f64(spec);
    check_sizes(spec);
    check_weight_format(spec);
    if (spec.gated) check_gate(spec);
    if (has_experts(spec)) check_experts(spec);
    if (!has_experts(spec) && spec.experts_per_token != 0) refuse_key("experts_per_token", "{}", kNeedsExperts);
    if (!normalizes(spec) && (spec.eps || spec.round_before_weight)) {
      refuse_key(spec.eps ? "eps" : "round_before_weight", "needs \"norm_kind\"");
    }
    within("in \"launch\"", [&] { return warps_of(spec, pinned_choice(spec)); });
  }

  [[nodiscard]] std::string obstacle(const OpSpec& spec, Role role) const override {
    if (const WeightRow* row = row_for(role); row != nullptr && spec.*row->columns == 0) {
      return fmt::format("needs \"{}\"", name_of(row->key));
    }
    if ((kGroupScales | kStaticScales).has(role) && !is_narrow(spec)) return "needs weights of int8, fp8 or fp4";
    if ((role == Role::experts || role == Role::expert_weights) && !has_experts(spec)) {
      return kNeedsExperts;
    }
    if (role == Role::y_residual && has_experts(spec) && !sums_experts(spec)) return "needs the input expert_weights";
    if (role == Role::residual && !normalizes(spec)) {
      return "is added before a norm, and so needs \"norm_kind\"; y_residual is added to the result";
    }
    if (kNormInputs.has(role) && !normalizes(spec)) return "needs \"norm_kind\": rms or layer";
    if (role == Role::input_norm_weight && spec.norm_kind != NormKind::rms) return "needs the norm_kind rms";
    return Family::obstacle(spec, role);
  }

  [[nodiscard]] ChannelAxes channel_axes(const OpSpec& spec) const override {
    return {spec.shape.rank() - 1, spec.shape.rank(), /*trailing=*/true, /*fixed=*/true};
  }

  [[nodiscard]] DType dtype_of(const OpSpec& spec, Role role) const override {
    const WeightRow* row = row_for(role);
    if (row != nullptr && role == row->weight) return weight_dtype_of(spec);
    return row != nullptr && role == row->bias ? spec.dtype : Family::dtype_of(spec, role);
  }

  [[nodiscard]] TensorRule rule_of(const OpSpec& spec, Role role) const override {
    if ((kGroupScales | kStaticScales).has(role)) return rule_of_scales(spec, role);
    const DType dtype = dtype_of(spec, role);
    if (role == Role::y || role == Role::y_residual) {
      return by_row(spec, role, dtype, has_experts(spec) && !sums_experts(spec), outputs_of(spec));
    }
    if (role == Role::experts) return by_row(spec, role, dtype, /*by_slot=*/true, std::nullopt);
    const WeightRow* row = row_for(role);
    if (row == nullptr) return Family::rule_of(spec, role);
    TensorRule rule{role, dtype, {fixed_size(spec.*row->columns)}, role == row->bias ? Fit::flattened : Fit::exact};
    if (role == row->weight) {
      rule.shape.insert(rule.shape.begin() + (spec.transposed ? 0 : 1),
                        fixed_size(spec.width() / values_in_element(dtype)));
    }
    if (has_experts(spec)) rule.shape.insert(rule.shape.begin(), fixed_size(spec.num_experts));
    if (role == row->weight) rule.strided_axes = static_cast<int>(rule.shape.size()) - 1;
    return rule;
  }

  // Every block reads all of x and the residual, while others may already be writing.
  [[nodiscard]] std::optional<Role> replaced_input(Role output) const override {
    return output == Role::y ? std::optional(Role::y_residual) : std::nullopt;
  }

  void infer_keys(OpSpec& spec, Role role, std::optional<DType> dtype, const Dims& shape) const override {
    const int rank = shape.rank();
    if (role == Role::experts && spec.experts_per_token == 0 && rank != 0) spec.experts_per_token = shape[rank - 1];
    const WeightRow* row = row_for(role);
    if (row == nullptr) return Family::infer_keys(spec, role, dtype, shape);
    if (role == row->scale) infer_scale_keys(spec, *row, dtype, shape);
    if (role == Role::weight && !spec.weight_dtype && dtype && is_code(*dtype)) spec.weight_dtype = dtype;
    if (role != row->weight || spec.*row->columns != 0) return;
    if (rank < 2 || rank > 3 || product(shape) == 0) {
      refuse_argument(name_of(role), "has shape {}; it should be a matrix that is not empty, or one for each expert",
                      to_string(shape));
    }
    if (rank == 3 && !has_experts(spec)) spec.num_experts = shape[0];
    spec.*row->columns = shape[rank - (spec.transposed ? 1 : 2)];
  }

  [[nodiscard]] OpSpec simplest(OpSpec spec) const override {
    spec.shape =
        sums_experts(spec) ? Dims{kDynamic, spec.experts_per_token, spec.width()} : Dims{kDynamic, spec.width()};
    spec.num_experts = std::min<std::int64_t>(spec.num_experts, 1);
    spec.constant_weights = false;
    return spec;
  }

  [[nodiscard]] OpPlan plan(const OpSpec& spec, Target target, const Choice& choice) const override {
    return plan_stream(spec, target, choice);
  }
} constexpr kFamily;

}  // namespace

constinit const Family& family = kFamily;

}  // namespace fusejit::detail::linear
