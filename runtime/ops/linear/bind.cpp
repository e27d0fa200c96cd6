// From the operands of linear to its kernels' arguments.
#include "runtime/dispatch/row_strides.hpp"
#include "runtime/ops/linear/narrow_weights.hpp"
#include "runtime/ops/linear/stream_weights.hpp"

namespace fusejit::detail::linear {
namespace {

using kernels::LinearArguments;

class BoundStream final : public BoundOp {
 public:
  BoundStream(const OpSpec& op, Target op_target, const Choice& op_choice, StreamPlan plan, const Capacity& gpu)
      : BoundOp(op, op_target, op_choice, gpu, sizeof(LinearArguments)), plan_(std::move(plan)) {
    auto& arguments = initial_.as<LinearArguments>();
    const int piece = kAccessBytes / static_cast<int>(size_of(spec.dtype));
    // The kernels load a piece's worth of any input in accesses of at most 16 bytes.
    const auto place_input = [&](Role role, char*& address) {
      place(role, address, std::min(piece, kAccessBytes / static_cast<int>(size_of(dtype_of(spec, role)))));
    };
    place_input(Role::x, arguments.by_row[kernels::kLinearX].begin);
    place_input(Role::residual, arguments.by_row[kernels::kLinearResidual].begin);
    place_input(Role::norm_weight, arguments.norm_weight);
    place_input(Role::norm_bias, arguments.norm_bias);
    place_input(Role::input_norm_weight, arguments.input_norm_weight);
    place(Role::y, arguments.by_row[kernels::kLinearY].begin, 0);
    place(Role::y_residual, arguments.by_row[kernels::kLinearYResidual].begin, 0);
    place(Role::residual_out, arguments.by_row[kernels::kLinearResidualOut].begin, 0);

    for (int i = 0, outputs = 0; const WeightRow& row : weights_of(spec)) {
      kernels::LinearScales& scales = arguments.scales[i];
      place(row.scale, scales.begin, plan_.needs_adjacent_scales || spec.swizzled_scales ? plan_.scale_access : 0);
      place(row.static_scale, scales.static_scale, 0);
      kernels::LinearWeight& weight = arguments.weights[i++];
      weight = {.begin = nullptr,
                .stride = 0,
                .bias = nullptr,
                .columns = static_cast<int>(spec.*row.columns),
                .first_panel = arguments.panels,
                .first_output = outputs};
      place(row.weight, weight.begin, kAccessBytes * 8 / plan_.weight_bits);
      place(row.bias, weight.bias, 0);
      const int sides = gating_of(spec) == Gating::halves ? 2 : 1;
      arguments.panels += sides * static_cast<int>(divide_up(weight.columns / sides, plan_.columns));
      outputs += weight.columns;
    }
    place(Role::experts, arguments.experts.indices.begin, 0);
    place(Role::expert_weights, arguments.experts.weights.begin, 0);
    arguments.experts.turns = make_divisor(arguments.panels / plan_.sides);
    arguments.experts.count = static_cast<kernels::u32>(spec.num_experts);
    arguments.experts.outputs = static_cast<int>(outputs_of(spec));
    arguments.release_successor = spec.pdl;
    arguments.constant_weights = spec.constant_weights;
    bind_scalars(scalars_, initial_);
  }

  void bind_layout(const OperandList& operands, const Spans& spans, bool aligned, const Capacity& available,
                   Binding& binding) const override {
    constexpr RoleSet kByRow{
        Role::x, Role::y, Role::y_residual, Role::residual, Role::residual_out, Role::experts, Role::expert_weights};
    auto& arguments = binding.as<LinearArguments>();
    const Dims& x_shape = operands[Role::x].shape;
    const int leading = row_axes_of(spec);
    arguments.rows = product(x_shape, 0, leading);
    if (arguments.rows == 0) return;
    aligned &= bind_row_strides<LinearArguments>(*this, operands, spans, spec.tensors.among(kByRow), leading, binding);
    for (const WeightRow& row : weights_of(spec)) {
      const std::int64_t stride = bytes_along(operands[row.weight], has_experts(spec) ? 1 : 0);
      part_for<kernels::LinearWeight>(row.weight, binding).stride = stride;
      aligned &= stride % kAccessBytes == 0;
    }
    if (is_narrow(spec)) aligned &= bind_scales(operands, arguments);
    if (has_experts(spec)) aligned &= bind_experts(operands, arguments.experts);
    binding.geometry = stream_grid(plan_, aligned, available, arguments);
  }

  void bind_scalars(const Scalars& scalars, Binding& binding) const override {
    auto& arguments = binding.as<LinearArguments>();
    arguments.eps = static_cast<float>(scalars.eps);
    arguments.residual_alpha = static_cast<float>(scalars.residual_alpha);
    arguments.weight_offset = static_cast<float>(scalars.weight_offset);
    arguments.gate_limit = static_cast<float>(scalars.gate_limit);
    arguments.up_offset = static_cast<float>(scalars.up_offset);
  }

 private:
  // Returns whether the strides suit the aligned kernel.
  bool bind_experts(const OperandList& operands, kernels::ExpertArguments& experts) const {
    experts.wide_indices = operands[Role::experts].dtype == DType::int64;
    experts.slot_stride = bytes_along(operands[sums_experts(spec) ? Role::x : Role::y], row_axes_of(spec));
    std::int64_t stray_bits = sums_experts(spec) ? experts.slot_stride : 0;
    for (int i = 0; const WeightRow& row : weights_of(spec)) {
      stray_bits |= experts.strides[i++] = bytes_along(operands[row.weight], 0);
    }
    return stray_bits % kAccessBytes == 0;
  }

  // Likewise. An axis that a tensor lacks, or has at size 1, has the stride 0.
  bool bind_scales(const OperandList& operands, LinearArguments& arguments) const {
    const auto stride = [&](Role role, int axis) {
      return spec.has(role) && axis >= 0 ? bytes_along(operands[role], axis) : 0;
    };
    bool are_adjacent = true;
    for (int i = 0; const WeightRow& row : weights_of(spec)) {
      kernels::LinearScales& scales = arguments.scales[i++];
      scales.static_stride = stride(row.static_scale, 0);
      for (int axis = 0; axis < 3; ++axis) scales.strides[axis] = stride(row.scale, axis - (has_experts(spec) ? 0 : 1));
      are_adjacent &= (scales.strides[0] | scales.strides[1]) % plan_.scale_access == 0 && scales.strides[2] == 1;
    }
    return are_adjacent || !plan_.needs_adjacent_scales;
  }

  StreamPlan plan_;
};

}  // namespace

std::unique_ptr<const BoundOp> bind_stream(const OpSpec& spec, Target target, const Choice& choice,
                                           const StreamPlan& plan, const Capacity& capacity) {
  return std::make_unique<BoundStream>(spec, target, choice, plan, capacity);
}

}  // namespace fusejit::detail::linear
