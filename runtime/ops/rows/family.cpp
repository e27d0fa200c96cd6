// The row pipeline: norms, activations and adds, each of which is the shared steps around at most one norm.
#include "runtime/ops/rows/expressions.hpp"
#include "runtime/ops/rows/plan.hpp"
#include "runtime/spec/expression.hpp"
#include "runtime/support/errors.hpp"

namespace fusejit::detail::rows {
namespace {

Kind kind_row(OpKind kind) {
  using enum OpKey;
  using enum Role;
  const KeySet any{param_dtype,    input_bias_dtype, residual_dtype, y_dtype, residual_alpha,
                   weight_offset,  epilogue,         quant,          before,  after,
                   operand_dtypes, operand_kinds};
  const KeySet activating = any | KeySet{activation, gate_limit, up_offset};
  const KeySet norms = activating | KeySet{eps, round_before_weight};
  const KeySet combining{num_experts, experts_per_token, expert_weights_dtype};
  const KeySet row_norms =
      norms | combining | KeySet{begin_axis, axis, round_stats, gate_before_norm, per_head_params, rope};
  const RoleSet rotation{cos, sin, positions};
  const RoleSet centering{mean, variance, rstd};
  const RoleSet plain = kStepRoles - rotation - centering - RoleSet{norm, input_norm_weight} - kCombining;
  const auto taking = [](KeySet keys, RoleSet tensors, int least_rank = 1) {
    return Kind{keys, tensors, RoleSet{x, y, scale} | tensors.among({experts, expert_bias}), least_rank};
  };
  if (kind == OpKind::layer_norm) return taking(row_norms, plain | rotation | kCombining | centering);
  if (kind == OpKind::rms_norm) {
    return taking(row_norms, plain | rotation | kCombining | RoleSet{rstd, input_norm_weight});
  }
  if (kind == OpKind::group_norm) {
    return taking(norms | KeySet{groups, layout, residual_broadcast, round_stats},
                  (plain | centering) - RoleSet{row_counts}, 2);
  }
  if (kind == OpKind::l2_norm) {
    return taking(norms | KeySet{axis, eps_mode, gate_before_norm, per_head_params}, plain | RoleSet{norm});
  }
  if (kind == OpKind::activation) return taking(activating | KeySet{gated, gate_layout, per_head_params}, plain);
  return taking(any | combining | KeySet{per_head_params, rope}, (plain | rotation | kCombining) - RoleSet{gate});
}

void check_axes(const OpSpec& spec) {
  const Dims& shape = spec.shape;
  const int rank = shape.rank();
  if (spec.axis != -1 && spec.begin_axis != -1) {
    refuse_key("axis", "cannot be combined with begin_axis; keep one of them");
  }
  for (const auto& [key, axis] : {std::pair{"begin_axis", spec.begin_axis}, {"axis", spec.axis}}) {
    if (axis < -rank || axis >= rank) {
      refuse_key(key, "is {}; for the shape {} it should be from {} to {}", axis, to_string(shape), -rank, rank - 1);
    }
  }
  check_fixed_axes(spec);
  const std::int64_t channels = sizes_of(spec, shape).channels;
  if (spec.gated && channels % 2 != 0) {
    refuse_key("shape", "is {}; a gated op needs an even last axis", to_string(shape));
  }
  if (spec.kind != OpKind::group_norm) return;
  if (spec.groups < 1) refuse_key("groups", "is required, and should be at least 1");
  if (channels == 0 || channels % spec.groups != 0) {
    refuse_key("groups", "is {}; it should divide the {} channels of the {} shape {}", spec.groups, channels,
               name_of(spec.layout), to_string(shape));
  }
}

void check_combining(OpSpec& spec) {
  const auto refuse = [](std::string_view other) {
    refuse_key("inputs", "expert_weights cannot be combined with {}", other);
  };
  if (!kind_row(spec.kind).tensors.has(Role::expert_weights)) return;  // the shared checks name that cause
  if (!over_last_axis(spec)) refuse_key("inputs", "expert_weights needs an op over the last axis alone");
  check_choices(spec);
  for (const Role role : spec.tensors.among(kModulations | RoleSet{Role::row_counts})) refuse(name_of(role));
  if (spec.rope || spec.per_head_params) refuse(spec.rope ? "\"rope\"" : "\"per_head_params\"");
  if (placement_of(spec.scale_layout()).has_slabs) refuse("column_major_batched scales");
}

// A rule of after_combining(spec), in terms of x before that.
TensorRule before_combining(TensorRule rule, int summed_axis) {
  for (ShapeRule* sizes : {&rule.shape, &rule.strides}) {
    for (SizeRule& size : *sizes) {
      if (size.first == summed_axis && size.last > summed_axis) size = {summed_axis + 1, summed_axis + 2};
    }
  }
  return rule;
}

struct RowsFamily final : Family {
  [[nodiscard]] Kind kind(OpKind kind) const override { return kind_row(kind); }
  [[nodiscard]] bool normalizes(const OpSpec& spec) const override { return has_norm(spec); }
  [[nodiscard]] double default_eps(const OpSpec& spec) const override {
    return spec.kind == OpKind::l2_norm ? 1e-10 : (spec.kind == OpKind::rms_norm ? 1e-6 : 1e-5);
  }

  void check(OpSpec& spec) const override {
    if (spec.kind == OpKind::activation && spec.activation == Activation::none) {
      refuse_key("activation", "is required: {}",
                 names_where<Activation>([](Activation value) { return value != Activation::none; }));
    }
    if (spec.residual_broadcast != ResidualBroadcast::none && !spec.has(Role::residual)) {
      refuse_key("residual_broadcast", "needs the input residual");
    }
    check_axes(spec);
    check_expressions(spec);
    check_fixed_axes(spec);
    if (combines(spec)) check_combining(spec);
    if (!combines(spec) && (spec.experts_per_token != 0 || spec.num_experts != 0)) {
      refuse_key(spec.num_experts != 0 ? "num_experts" : "experts_per_token", "needs the input expert_weights");
    }
    if (spec.gate_before_norm && !over_trailing_axes(spec)) {
      refuse_key("gate_before_norm", "needs a norm over the last axes");
    }
    if ((spec.per_head_params || spec.rope) && !over_last_axis(spec)) {
      refuse_key(spec.per_head_params ? "per_head_params" : "rope", "needs an op over the last axis alone");
    }
    if (spec.quantizes_dynamically() &&
        (spec.kind == OpKind::group_norm || product(spec.shape, channels_of(spec).first) != spec.width())) {
      within("in \"quant\"", [&] {
        refuse_key("mode", "{} needs an op over the last axis alone; use static, or quantize with a separate add op",
                   name_of(spec.quant->mode));
      });
    }
    if (spec.has(Role::input_norm_weight) && (spec.kind != OpKind::rms_norm || !over_trailing_axes(spec))) {
      refuse_key("inputs", "input_norm_weight needs an rms_norm over the last axes");
    }
  }

  [[nodiscard]] std::string obstacle(const OpSpec& spec, Role role) const override {
    if (kCombining.has(role) && !combines(spec)) return "needs the input expert_weights";
    if ((role == Role::experts || role == Role::expert_bias) && spec.num_experts == 0) {
      return "needs \"num_experts\", which a function takes from expert_bias";
    }
    if (kModulations.has(role) && unit_kind(spec) == UnitKind::column) {
      return fmt::format("needs {}'s axis to be the last", name_of(spec.kind));
    }
    if (role == Role::row_counts && (spec.shape.rank() != 3 || !over_last_axis(spec))) {
      return "needs an op over the last axis of a shape [E, T, W]";
    }
    if (role == Role::scale && !spec.after.empty() && expression_of(spec, Site::after).amax) return "";
    return Family::obstacle(spec, role);
  }

  [[nodiscard]] DType dtype_of(const OpSpec& spec, Role role) const override {
    const std::optional<DType> expressed = expressed_dtype(spec, role);
    return expressed ? *expressed : Family::dtype_of(spec, role);
  }

  void infer_keys(OpSpec& spec, Role role, std::optional<DType> dtype, const Dims& shape) const override {
    if (!kOperands.has(role)) return Family::infer_keys(spec, role, dtype, shape);
    const bool is_per_row = spec.kind != OpKind::group_norm && shape.rank() != 0 && shape[shape.rank() - 1] == 1;
    const OperandKind smaller = is_per_row ? OperandKind::per_row : OperandKind::broadcast;
    infer_operand(spec, role, dtype, shape == spec.shape ? OperandKind::full : smaller);
  }

  [[nodiscard]] ChannelAxes channel_axes(const OpSpec& spec) const override {
    const auto [first, last] = channels_of(spec);
    return {first, last, over_trailing_axes(spec), has_fixed_channels(spec)};
  }

  // What is not full-size in a group norm goes by sample and channel.
  [[nodiscard]] TensorRule rule_of(const OpSpec& spec, Role role) const override {
    if (combines(spec) && role == Role::x) return {role, spec.dtype, axes_of_x(0, spec.shape.rank())};
    if (combines(spec) && !kCombining.has(role)) {
      return before_combining(rule_of(after_combining(spec), role), spec.shape.rank() - 2);
    }
    TensorRule rule = Family::rule_of(spec, role);
    if (spec.kind != OpKind::group_norm) return rule;
    const int channel_axis = channels_of(spec).first;
    const SizeRule samples{0, 1};
    const SizeRule channels{channel_axis, channel_axis + 1};
    if (row_of(role).extent == Extent::units) rule.shape = {samples, fixed_size(spec.groups)};
    for (int axis = 1; broadcasting(spec).has(role) && axis < spec.shape.rank(); ++axis) {
      if (axis != channel_axis) rule.shape[axis] = fixed_size(1);
    }
    if (!(per_channel(spec) - kOperands).has(role)) return rule;
    const bool by_sample = spec.residual_broadcast == ResidualBroadcast::sample_channel;
    return {role, rule.dtype, by_sample ? ShapeRule{samples, channels} : ShapeRule{channels}, Fit::flattened};
  }

  // A negative int32 index reads as 2^31 or more.
  void check_shapes(const OpSpec& spec, const OperandList& operands) const override {
    if (spec.has(Role::sources) && product(operands[Role::sources].shape) > std::numeric_limits<int>::max()) {
      refuse_argument("sources", "has shape {}; the limit is 2^31 - 1 rows", to_string(operands[Role::sources].shape));
    }
  }

  [[nodiscard]] OpSpec simplest(OpSpec spec) const override {
    const Sizes sizes = sizes_of(spec, spec.shape);
    const UnitKind units = unit_kind(spec);
    if (units == UnitKind::row) {
      const std::int64_t width = has_fixed_channels(spec) ? sizes.channels : kDynamic;
      const bool has_batches = spec.has(Role::row_counts) || spec.scale_layout() == ScaleLayout::column_major_batched;
      spec.shape = has_batches ? Dims{kDynamic, kDynamic, width} : Dims{kDynamic, width};
      if (combines(spec)) spec.shape = {kDynamic, spec.experts_per_token, width};
    } else if (sizes.channels_last) {
      spec.shape = {kDynamic, kDynamic, sizes.channels};
      spec.layout = Layout::channels_last;  // as any of rank 2 is
    } else {
      spec.shape = {kDynamic, sizes.channels, has_fixed_lines(spec) ? sizes.spatial : kDynamic};
    }
    spec.begin_axis = -1;
    spec.axis = units == UnitKind::column ? 1 : -1;
    if (per_channel(spec).has(Role::residual)) spec.residual_broadcast = ResidualBroadcast::channel;
    return spec;
  }

  [[nodiscard]] OpPlan plan(const OpSpec& spec, Target target, const Choice& choice) const override {
    return sources_of(spec, make_plan(spec, target, choice));
  }
} constexpr kFamily;

}  // namespace

constinit const Family& family = kFamily;

}  // namespace fusejit::detail::rows
