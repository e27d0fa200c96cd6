#include "runtime/dispatch/bind.hpp"

#include <algorithm>
#include <limits>

#include "runtime/dispatch/overrides.hpp"
#include "runtime/dispatch/row_strides.hpp"
#include "runtime/planning/wide_row_geometry.hpp"
#include "runtime/support/integers.hpp"
#include "runtime/support/text.hpp"

namespace fusejit::detail {
namespace {

using i64 = std::int64_t;
using kernels::Matrix;

// The team schedules count lines and packs in 31 bits, and step a little past the last.
constexpr i64 kMaxUnitPacks = (i64{1} << 31) - (i64{1} << 20);

// An op with one shape may still meet several strides, as when it serves both queries and keys.
constexpr std::size_t kFixedShapeLayouts = 2;

Matrix& matrix_of(const OpSpec& spec, StepArguments& arguments, Role role) {
  return arguments.matrices[spec.tensors.among(RoleSet(kernels::role_set(role) - 1)).count()];
}

// y's sizes. A tensor with no elements may still have statistics to write.
Sizes launch_sizes(const BoundOp& op, const Dims& x_shape) {
  Sizes sizes = sizes_of(op.spec, x_shape);
  if (op.spec.gated) sizes.channels /= 2;
  if (op.units == UnitKind::group) {
    const i64 packs = sizes.channels_last ? sizes.spatial * packs_in_line(op.plan, op.plan.group_width)
                                          : op.plan.group_width * packs_in_line(op.plan, sizes.spatial);
    if (sizes.spatial > kMaxWidth || (op.plan.general().schedule == Schedule::wide_row && packs > kMaxUnitPacks)) {
      refuse_argument("x", "has shape {}; the limits are 2^30 positions in a sample and 2^31 packs in a group",
                      to_string(x_shape));
    }
  }
  return sizes;
}

bool has_work(const BoundOp& op, const Sizes& sizes) {
  if (sizes.elements() > 0) return true;
  const bool has_units = sizes.outer > 0 && (op.units != UnitKind::column || sizes.spatial > 0);
  return has_units && (op.spec.tensors.among(kStatistics).any() || op.spec.scales_each(ScaleSpan::row));
}

[[gnu::noinline]] void bind_trailing_strides(const OpSpec& spec, const LaunchArgs& args, const Spans& spans,
                                             StepArguments& arguments) {
  const RoleSet roles = spec.tensors.among(spec.per_head_params ? kMatrices : kMatrices - kParameters);
  bind_row_strides(spec, args, spans, roles, channel_axes(spec).first, arguments,
                   [&](Role role) -> Matrix& { return matrix_of(spec, arguments, role); });
  if (spec.rope) arguments.angles = angle_tables(spec, args);
}

// `width` is y's.
void bind_packed_rows(const BoundOp& op, i64 width, StepArguments& arguments) {
  for (const TensorRule& rule : op.rules) {
    if (!kFullSize.has(rule.role)) continue;
    const i64 elements = (op.spec.gated ? 2 : 1) * width / narrowing_of(op.spec, rule.role);
    matrix_of(op.spec, arguments, rule.role).byte_strides[0] = elements * rule.element_bytes;
  }
}

bool is_per_channel(const OpSpec& spec, Role role) { return !(kFullSize - spec.per_channel()).has(role); }

// Of the tensors that have channels for each sample.
void bind_sample_strides(const OpSpec& spec, const LaunchArgs& args, const Sizes& sizes, StepArguments& arguments) {
  if (spec.residual_broadcast == ResidualBroadcast::sample_channel) {
    matrix_of(spec, arguments, Role::residual).byte_strides[0] = sizes.channels * element_bytes(args.residual);
  }
  for (const Role role : spec.tensors.among(kModulations)) {
    const Tensor& tensor = tensor_of(args, role);
    if (tensor.shape[0] > 1)
      matrix_of(spec, arguments, role).byte_strides[0] = stride_of(tensor, 0) * element_bytes(tensor);
  }
}

[[gnu::noinline]] bool has_aligned_strides(const BoundOp& op, StepArguments& arguments) {
  if (op.spec.rope && !has_aligned_angles(arguments.angles, op.alignment_masks[index_of(Role::cos)])) return false;
  i64 stray_bits = 0;
  for (const Role role : op.spec.tensors.among(kMatrices)) {
    const auto& strides = matrix_of(op.spec, arguments, role).byte_strides;
    stray_bits |= (strides[0] | strides[1] | strides[2]) & op.alignment_masks[index_of(role)];
  }
  return stray_bits == 0;
}

void bind_scalars(const OpSpec& spec, const Scalars& wide, StepArguments& arguments) {
  if (spec.dtype == DType::f64) {
    arguments.scalars.f64 = wide;
    return;
  }
  const auto f32 = [](double value) { return static_cast<float>(value); };
  arguments.scalars.f32 = {f32(wide.eps),
                           f32(wide.residual_alpha),
                           f32(wide.weight_offset),
                           f32(wide.multiplier),
                           f32(wide.min),
                           f32(wide.max),
                           f32(wide.gate_limit),
                           f32(wide.up_offset),
                           {}};
  std::ranges::transform(wide.epilogue.items, arguments.scalars.f32.epilogue.items, f32);
}

void bind_scales_and_batches(const OpSpec& spec, const Dims& x_shape, const Sizes& sizes, StepArguments& arguments) {
  const ScalePlacement placement = placement_of(spec.scale_layout());
  const i64 batch_rows = x_shape.rank() == 3 ? x_shape[1] : sizes.outer;
  if (spec.has(Role::row_counts) || placement.has_slabs) arguments.batch_rows = make_divisor(batch_rows);
  if (!spec.quant) return;
  arguments.scale_row_stride = placement.rows_adjacent ? 1 : scales_in_row(spec);
  arguments.scale_group_stride =
      placement.rows_adjacent ? round_up(placement.has_slabs ? batch_rows : sizes.outer, placement.row_multiple) : 1;
}

bool has_own_strides(const OpSpec& spec, const Spans& spans) {
  return spans.strided.among(kFullSize).any() || spec.tensors.among(kModulations | kAngles).any() ||
         spec.per_head_params;
}

// All but the addresses and the launch's own scalars. `aligned` is about the addresses.
[[gnu::noinline]] Binding bind_layout(const BoundOp& op, const LaunchArgs& args, const Spans& spans, bool aligned,
                                      const Capacity& capacity) {
  const OpSpec& spec = op.spec;
  Binding binding{.arguments = op.initial_arguments};
  StepArguments& arguments = binding.arguments;
  Sizes sizes = launch_sizes(op, args.x.shape);
  if (!has_work(op, sizes)) return binding;

  for (const Role role : spec.tensors.among(kIndices)) {
    if (tensor_of(args, role).dtype == DType::int64) arguments.wide_indices |= kernels::role_set(role);
  }
  bind_scales_and_batches(spec, args.x.shape, sizes, arguments);
  if (op.plan.general().view != View::trailing) {
    bind_sample_strides(spec, args, sizes, arguments);
  } else if (has_own_strides(spec, spans)) {
    bind_trailing_strides(spec, args, spans, arguments);
  } else if (op.plan.general().schedule == Schedule::elementwise) {
    if (spec.tensors.among(kParameters | kIndices).any() || spec.has_fixed_channels()) {
      bind_packed_rows(op, sizes.channels, arguments);
    } else {
      sizes = {.channels = sizes.elements()};  // nothing depends on the column, so the tensor is one row
    }
  }
  // Packed rows of whole packs are all aligned if the first is.
  if (has_own_strides(spec, spans)) aligned = aligned && has_aligned_strides(op, arguments);

  binding.geometry = make_geometry(op.plan, sizes, aligned, capacity, arguments);
  if (const KernelPlan& kernel = op.plan.kernels[binding.geometry.kernel]; kernel.interleaved) {
    bind_packed_rows(op, kernel.rows.width,
                     arguments);  // whole samples take as much room as their columns would as rows
  }
  if (binding.geometry.blocks > std::numeric_limits<int>::max()) {
    refuse_argument("x", "has shape {}, which needs over 2^31 blocks; launch it in parts", to_string(args.x.shape));
  }
  if (spec.pdl && op.plan.target.has_dependent_launch()) {
    arguments.early_blocks = first_wave(binding.geometry, arguments.team.link, capacity);
  }
  return binding;
}

// NOLINTBEGIN(performance-no-int-to-ptr): device addresses
void bind_addresses(const OpSpec& spec, const Spans& spans, StepArguments& arguments) {
  for (int i = 0; const Role role : spec.tensors) {
    arguments.matrices[i++].begin = reinterpret_cast<char*>(spans[role].begin);
  }
}

[[gnu::noinline]] void bind_scratch(const OpSpec& spec, const LaunchArgs& args, const Spans& spans, Binding& binding) {
  const std::size_t needed = binding.geometry.scratch_bytes();
  const auto begin = reinterpret_cast<std::uintptr_t>(args.scratch.data);
  if (begin == 0 || args.scratch.bytes < needed) {
    refuse_argument("scratch", "has {} bytes; x of shape {} needs {}, as scratch_bytes() says",
                    begin == 0 ? 0 : args.scratch.bytes, to_string(args.x.shape), needed);
  }
  check_scratch_overlap(spec, spans, {begin, begin + needed});
  const std::uintptr_t signals = (begin + kScratchAlignment - 1) / kScratchAlignment * kScratchAlignment;
  binding.arguments.team.signals = reinterpret_cast<kernels::u32*>(signals);
  binding.arguments.team.mailboxes = reinterpret_cast<char*>(signals + binding.geometry.signal_bytes);
}
// NOLINTEND(performance-no-int-to-ptr)

bool lacks_scratch(const Geometry& geometry, const LaunchArgs& args) {
  return geometry.mailbox_bytes != 0 &&
         geometry.scratch_bytes() > (args.scratch.data != nullptr ? args.scratch.bytes : 0);
}

// All that does not follow from the layout.
[[gnu::always_inline]] inline void bind_values(const BoundOp& op, const LaunchArgs& args, const Spans& spans,
                                               Binding& binding) {
  if (overrides_scalars(args)) bind_scalars(op.spec, overridden_scalars(op.spec, op.scalars, args), binding.arguments);
  bind_addresses(op.spec, spans, binding.arguments);
  if (binding.geometry.scratch_bytes() != 0) bind_scratch(op.spec, args, spans, binding);
}

}  // namespace

BoundOp::BoundOp(OpSpec op_spec, Plan op_plan, const Capacity& gpu)
    : spec(std::move(op_spec)),
      plan(std::move(op_plan)),
      units(unit_kind(spec)),
      scalars(default_scalars(spec)),
      rules(rules_of(spec)),
      capacity(gpu) {
  for (const TensorRule& rule : rules) {
    if (plan.general().view == View::channels_first && is_per_channel(spec, rule.role)) continue;
    int pack = kAngles.has(rule.role) ? rotation_of(spec).angles_in(plan.pack) : plan.pack;
    if (!is_per_channel(spec, rule.role)) pack = plan.kernels.back().pack;  // the widest
    if (kIndices.has(rule.role) || row_of(rule.role).extent == Extent::one) continue;
    if (spec.kind != OpKind::qkv && !kMatrices.has(rule.role)) continue;
    const int bytes = pack * rule.element_bytes / values_in_element(rule.dtype);
    alignment_masks[index_of(rule.role)] = std::min(bytes, plan.target.widest_access()) - 1;
  }
  bind_scalars(spec, scalars, initial_arguments);
  initial_arguments.release_successor = spec.pdl;
  bind_packed_rows(*this, plan.width, initial_arguments);
  const std::size_t slots = std::ranges::count(spec.shape, kDynamic) == 0 ? kFixedShapeLayouts : LayoutSlots::kMost;
  if (spec.kind == OpKind::qkv) {
    recent_heads = std::make_unique<RecentLayouts<HeadBinding>>(spec.tensors, alignment_masks, slots);
  } else {
    recent = std::make_unique<RecentLayouts<Binding>>(spec.tensors, alignment_masks, slots);
  }
}

bool has_aligned_addresses(const BoundOp& op, const Spans& spans) {
  std::uintptr_t stray_bits = 0;
  for (const Role role : op.spec.tensors) stray_bits |= spans[role].begin & op.alignment_masks[index_of(role)];
  return stray_bits == 0;
}

Binding bind_launch(const BoundOp& op, const LaunchArgs& args) {
  Spans spans;
  Binding binding = check_and_bind(op, *op.recent, args, spans,
                                   [&](bool aligned) { return bind_layout(op, args, spans, aligned, op.capacity); });
  // Programs may rely on a shape needing no scratch memory. Folding its pixels only saves time, so it can go without.
  if (lacks_scratch(binding.geometry, args) && op.plan.kernels[binding.geometry.kernel].folds_pixels) {
    binding = bind_launch(op, args, op.capacity);
  } else {
    bind_values(op, args, spans, binding);
  }
  return binding;
}

Binding bind_launch(const BoundOp& op, const LaunchArgs& args, Capacity capacity) {
  check_presence(op.spec, args);
  const Spans spans = check_layout(op.spec, op.rules, args);
  check_overlaps(op.spec, args, spans);
  const bool aligned = has_aligned_addresses(op, spans);
  Binding binding = bind_layout(op, args, spans, aligned, capacity);
  if (lacks_scratch(binding.geometry, args)) {
    capacity.has_scratch = false;
    binding = bind_layout(op, args, spans, aligned, capacity);
  }
  bind_values(op, args, spans, binding);
  return binding;
}

std::size_t scratch_bytes(const BoundOp& op, const Dims& x_shape) {
  check_x_shape(op.spec, x_shape);
  const Sizes sizes = launch_sizes(op, x_shape);
  if (!has_work(op, sizes) || op.spec.kind == OpKind::qkv) return 0;
  kernels::Arguments unused{};
  return make_geometry(op.plan, sizes, /*aligned=*/false, op.capacity, unused).scratch_bytes();
}

}  // namespace fusejit::detail
