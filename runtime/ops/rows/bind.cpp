// From the operands of an op of the row pipeline to its kernels' arguments.
#include "runtime/dispatch/row_strides.hpp"
#include "runtime/ops/rows/teams.hpp"
#include "runtime/spec/expression.hpp"
#include "runtime/spec/rope.hpp"

namespace fusejit::detail::rows {
namespace {

using kernels::Arguments;
using kernels::Matrix;

constexpr RoleSet kMatrices(kernels::kMatrixRoles);

class BoundSteps final : public BoundOp {
 public:
  BoundSteps(const OpSpec& op, const Plan& plan, const Capacity& gpu)
      : BoundOp(op, plan.target, plan.choice, gpu, argument_bytes(op, plan)), plan_(plan), units_(unit_kind(spec)) {
    auto& tensors = initial_.as<kernels::Matrices<kStepRoles.count()>>(0);
    for (int i = 0; const Role role : spec.tensors) place(role, tensors.matrices[i++].begin, pack_of(role));
    initial_.struct_offset = spec.tensors.count() * sizeof(Matrix);
    initial_.as<Arguments>().release_successor = spec.pdl;
    const std::vector<std::uint64_t> numbers = numbers_of(spec);
    std::ranges::copy(std::as_bytes(std::span(numbers)),
                      &initial_.arguments[initial_.struct_offset + sizeof(Arguments)]);
    bind_packed_rows(plan.width, initial_);
    bind_scalars(scalars_, initial_);
  }

  // The elements that an aligned kernel moves in one access, or 0 where it takes single ones.
  [[nodiscard]] int pack_of(Role role) const {
    if (role == Role::expert_bias) return plan_.pack;
    if (operand_kind(spec, role) == OperandKind::per_row) return 0;
    if ((kFullSize - per_channel(spec)).has(role)) return std::ranges::max(plan_.kernels, {}, &KernelPlan::pack).pack;
    if (plan_.view == View::channels_first || !(kMatrices - kIndices - kChoices).has(role)) return 0;
    return kAngles.has(role) ? rotation_of(spec).angles_in(plan_.pack) : plan_.pack;
  }

  // y's sizes, or nothing if there is no work. A tensor with no elements may still have statistics to write.
  [[nodiscard]] std::optional<Sizes> launch_sizes(const Dims& x_shape) const {
    Sizes sizes = sizes_of(spec, x_shape);
    if (spec.gated) sizes.channels /= 2;
    if (units_ == UnitKind::group && (sizes.spatial > kMaxWidth || !has_countable_groups(plan_, sizes))) {
      refuse_argument("x", "has shape {}; the limits are 2^30 positions in a sample and 2^31 packs in a group",
                      to_string(x_shape));
    }
    if (sizes.elements() > 0) return sizes;
    const bool has_units = sizes.outer > 0 && (units_ != UnitKind::column || sizes.spatial > 0);
    const bool has_statistics = spec.tensors.among({Role::mean, Role::variance, Role::rstd, Role::norm}).any();
    return has_units && (has_statistics || spec.scales_each(ScaleSpan::row)) ? std::optional(sizes) : std::nullopt;
  }

  // `width` is y's.
  void bind_packed_rows(i64 width, Binding& binding) const {
    for (const TensorRule& rule : rules) {
      if (!(kFullSize - small_operands(spec)).has(rule.role)) continue;
      const i64 elements = (spec.gated ? 2 : 1) * width / narrowing_of(spec, rule.role);
      part_for<Matrix>(rule.role, binding).byte_strides[0] = elements * static_cast<i64>(size_of(rule.dtype));
    }
  }

  // Of the tensors that have channels for each sample. Returns whether the modulations' suit the aligned kernels.
  bool bind_sample_strides(const OperandList& operands, const Sizes& sizes, Binding& binding) const {
    if (spec.residual_broadcast == ResidualBroadcast::sample_channel) {
      part_for<Matrix>(Role::residual, binding).byte_strides[0] =
          sizes.channels * element_bytes(operands[Role::residual]);
    }
    i64 stray_bits = 0;
    for (const Role role : broadcasting(spec)) {
      const i64 stride = part_for<Matrix>(role, binding).byte_strides[0] = bytes_along(operands[role], 0);
      stray_bits |= stride & alignment_masks[index_of(role)];
    }
    return stray_bits == 0;
  }

  void bind_scales_and_batches(const Dims& x_shape, const Sizes& sizes, Arguments& arguments) const {
    const ScalePlacement placement = placement_of(spec.scale_layout());
    const i64 batch_rows = x_shape.rank() == 3 ? x_shape[1] : sizes.outer;
    if (spec.has(Role::row_counts) || placement.has_slabs) arguments.batch_rows = make_divisor(batch_rows);
    if (!spec.quant) return;
    arguments.scale_row_stride = placement.rows_adjacent ? 1 : scales_in_row(spec);
    arguments.scale_group_stride =
        placement.rows_adjacent ? round_up(placement.has_slabs ? batch_rows : sizes.outer, placement.row_multiple) : 1;
  }

  void bind_layout(const OperandList& operands, const Spans& spans, bool aligned, const Capacity& available,
                   Binding& binding) const override {
    auto& arguments = binding.as<Arguments>();
    std::optional<Sizes> sizes = launch_sizes(operands[Role::x].shape);
    if (!sizes) return;
    for (const Role role : spec.tensors.among(kIndices)) {
      if (operands[role].dtype == DType::int64) arguments.wide_indices |= kernels::role_set(role);
    }
    bind_scales_and_batches(operands[Role::x].shape, *sizes, arguments);
    // Packed rows of whole packs are all aligned if the first is.
    if (plan_.view != View::trailing) {
      aligned &= bind_sample_strides(operands, *sizes, binding);
    } else if (spans.strided.among(kFullSize).any() ||
               spec.tensors.among(broadcasting(spec) | kAngles | kChoices).any() || spec.per_head_params) {
      const RoleSet roles = spec.tensors.among(spec.per_head_params ? kMatrices : kMatrices - kParameters);
      const int leading = channels_of(spec).first - (combines(spec) ? 1 : 0);
      aligned &= bind_row_strides<Arguments>(*this, operands, spans, roles, leading, binding);
    } else if (plan_.schedule == Schedule::elementwise) {
      if (spec.tensors.among(kParameters | kIndices).any() || has_fixed_channels(spec)) {
        bind_packed_rows(sizes->channels, binding);
      } else {
        sizes = {.channels = sizes->elements()};  // nothing depends on the column, so the tensor is one row
      }
    }

    binding.geometry = make_geometry(plan_, *sizes, aligned, available, arguments);
    // Whole samples take as much room as their columns would as rows.
    if (const KernelPlan& kernel = plan_.kernels[binding.geometry.kernel]; kernel.interleaved) {
      bind_packed_rows(kernel.rows.width, binding);
    }
    if (!spans.strided.among(kStreams - small_operands(spec)).any()) {
      arguments.ahead = ahead_of(plan_, *sizes, binding.geometry, available);
    }
    if (dependent) arguments.early_blocks = first_wave(binding.geometry, available);
  }

  void bind_scalars(const Scalars& scalars, Binding& binding) const override {
    auto& either = binding.as<Arguments>().scalars;
    if (spec.dtype == DType::f64) {
      either.f64 = scalars_as<double>(scalars);
    } else {
      either.f32 = scalars_as<float>(scalars);
    }
  }

  void bind_scratch(char* scratch, Binding& binding) const override {
    kernels::TeamArguments& team = binding.as<Arguments>().team;
    team.signals = reinterpret_cast<kernels::u32*>(scratch);
    team.mailboxes = scratch + mailboxes_offset(binding.geometry, team);
  }

  void advance(Binding& binding) const override { binding.as<Arguments>().team.phase = kernels::Phase::apply; }

  [[nodiscard]] std::size_t scratch_bytes(const Dims& x_shape) const override {
    Arguments unused{};
    const std::optional<Sizes> sizes = launch_sizes(x_shape);
    return sizes ? make_geometry(plan_, *sizes, /*aligned=*/false, capacity, unused).scratch_bytes : 0;
  }

 private:
  Plan plan_;
  UnitKind units_;
};

}  // namespace

std::unique_ptr<const BoundOp> bind_steps(const OpSpec& spec, const Plan& plan, const Capacity& capacity) {
  return std::make_unique<BoundSteps>(spec, plan, capacity);
}

}  // namespace fusejit::detail::rows
