// The op pointwise: an expression over tensors that broadcast to x's shape.
#include "runtime/ops/pointwise/map.hpp"
#include "runtime/spec/operands.hpp"
#include "runtime/support/errors.hpp"

namespace fusejit::detail::pointwise {
namespace {

struct PointwiseFamily final : Family {
  [[nodiscard]] Kind kind(OpKind /*pointwise*/) const override {
    return {.keys = {OpKey::expression, OpKey::operand_dtypes, OpKey::operand_kinds},
            .tensors = kOperands | RoleSet{Role::x, Role::y},
            .implied = {Role::x, Role::y},
            .takes_dtype = is_expressible};
  }

  [[nodiscard]] bool normalizes(const OpSpec& /*spec*/) const override { return false; }

  void check(OpSpec& spec) const override {
    if (spec.expression.empty()) refuse_key("expression", "is required");
    check_operands(spec);
  }

  [[nodiscard]] ChannelAxes channel_axes(const OpSpec& spec) const override {
    return {spec.shape.rank() - 1, spec.shape.rank(), /*trailing=*/true, /*fixed=*/false};
  }

  [[nodiscard]] DType dtype_of(const OpSpec& spec, Role role) const override {
    return role == Role::y ? expression_of(spec, Site::expression).dtype() : Family::dtype_of(spec, role);
  }

  [[nodiscard]] TensorRule rule_of(const OpSpec& spec, Role role) const override {
    TensorRule rule = Family::rule_of(spec, role);
    if (role == Role::y) return rule;
    rule.strided_axes = Dims::kMaxRank;
    if (role == Role::x) return rule;
    rule.fit = Fit::any_broadcast;
    rule.shape.insert(rule.shape.begin(), expression_of(spec, Site::expression).axes_of_table(role),
                      fixed_size(kDynamic));
    return rule;
  }

  void check_shapes(const OpSpec& /*spec*/, const OperandList& operands) const override {
    for (const Role role : operands.roles()) {
      const Dims& shape = operands[role].shape;
      if (std::ranges::any_of(shape, [](std::int64_t size) { return size > kLongestAxis; })) {
        refuse_argument(name_of(role), "has shape {}; the limit is 2^31 - 1 on each axis", to_string(shape));
      }
    }
  }

  // Any operand may broadcast over leading axes, so calls that differ only in that share an op.
  void infer_keys(OpSpec& spec, Role role, std::optional<DType> dtype, const Dims& shape) const override {
    const bool is_per_row = shape.rank() != 0 && shape[shape.rank() - 1] == 1;
    if (kOperands.has(role)) infer_operand(spec, role, dtype, is_per_row ? OperandKind::per_row : OperandKind::full);
  }

  [[nodiscard]] OpSpec simplest(OpSpec spec) const override {
    for (int axis = 0; axis < spec.shape.rank(); ++axis) spec.shape[axis] = kDynamic;
    return spec;
  }

  [[nodiscard]] OpPlan plan(const OpSpec& spec, Target target, const Choice& choice) const override {
    return plan_map(spec, target, choice);
  }
} constexpr kFamily;

}  // namespace

constinit const Family& family = kFamily;

}  // namespace fusejit::detail::pointwise
