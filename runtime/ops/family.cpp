// The rules for the shared steps' tensors.
#include "runtime/ops/family.hpp"

#include "runtime/spec/operands.hpp"
#include "runtime/spec/rope.hpp"
#include "runtime/support/errors.hpp"

namespace fusejit::detail {
namespace {

constexpr auto kReplaced = [] {
  std::array<std::optional<Role>, kRoles> inputs{};
  for (const Role output : kOutputs) {
    const std::string_view name = name_of(output);
    if (name.ends_with("_out")) inputs[index_of(output)] = find_name<Role>(name.substr(0, name.rfind('_')));
  }
  inputs[index_of(Role::y)] = std::optional(Role::x);
  return inputs;
}();

// docs/quantization.md has the layouts as formulas.
void lay_out_scales(const OpSpec& spec, TensorRule& rule) {
  const int last_axis = spec.shape.rank() - 1;
  const auto [rows_adjacent, multiple, has_slabs, scales_in_word] = placement_of(spec.scale_layout());
  const auto times_words = [&, in_word = scales_in_word](SizeRule size) {
    size.run = (spec.gated ? 2 : 1) * std::int64_t{spec.scale_group()};
    size.runs_in_element = in_word;
    return size;
  };
  rule.shape.back() = times_words({});
  rule.fit = rows_adjacent ? Fit::exact : Fit::flattened;
  if (spec.scale_layout() == ScaleLayout::swizzled) {
    rule.shape = {times_words({0, last_axis, std::int64_t{multiple} * scales_in_word, multiple})};
    rule.fit = Fit::tiles;
  }
  if (!rows_adjacent) return;
  const int first_row_axis = has_slabs && last_axis == 2 ? 1 : 0;
  if (first_row_axis == 1) rule.strides.push_back(times_words({1, last_axis, multiple, multiple}));
  for (int axis = first_row_axis; axis < last_axis; ++axis) rule.strides.push_back({axis + 1, last_axis});
  rule.strides.push_back({first_row_axis, last_axis, multiple, multiple});
}

}  // namespace

FUSEJIT_DEFINE_BY_FAMILY(const Family, family_of, family)

void refuse_f64(const OpSpec& spec) {
  if (spec.dtype == DType::f64) refuse_key("dtype", "is f64; {} takes f16, bf16 or f32", name_of(spec.kind));
}

int pinned_warps(const OpSpec& spec, const Choice& choice, int usual, int most) {
  if (choice.pack_size != 0) refuse_key("pack_size", "does not apply to {}", name_of(spec.kind));
  const int threads = choice.block_size != 0 ? choice.block_size : usual * kernels::kWarp;
  if (threads < kernels::kWarp || threads > most * kernels::kWarp) {
    refuse_key("block_size", "is {}; for {} it should be from 32 to {}", threads, name_of(spec.kind),
               most * kernels::kWarp);
  }
  return threads / kernels::kWarp;
}

void check_choices(OpSpec& spec) {
  const int axis = spec.shape.rank() - 2;
  if (spec.has(Role::expert_weights)) {
    if (axis < 0) refuse_key("shape", "is {}; with expert_weights it should be [rows..., k, W]", to_string(spec.shape));
    if (spec.experts_per_token == 0 && spec.shape[axis] != kDynamic) spec.experts_per_token = spec.shape[axis];
    if (spec.shape[axis] != kDynamic && spec.shape[axis] != spec.experts_per_token) {
      refuse_key("experts_per_token", "is {}; with expert_weights it should be axis {} of the shape {}",
                 spec.experts_per_token, axis, to_string(spec.shape));
    }
    spec.shape[axis] = spec.experts_per_token;
  }
  if (spec.num_experts < 0 || spec.num_experts > kMostExperts) {
    refuse_key("num_experts", "is {}; it should be from 1 to 2^20", spec.num_experts);
  }
  if (spec.experts_per_token < 1 || spec.experts_per_token > kernels::kMostChoices) {
    refuse_key("experts_per_token", "is {}; it should be from 1 to {}", spec.experts_per_token, kernels::kMostChoices);
  }
}

bool Family::has_norm_weights(const OpSpec& spec) const {
  return spec.has(Role::weight) || spec.has(Role::input_norm_weight);
}

std::optional<Role> Family::replaced_input(Role output) const { return kReplaced[index_of(output)]; }

std::string Family::obstacle(const OpSpec& spec, Role role) const {
  const bool nvfp4 = spec.quant && spec.quant->mode == QuantMode::nvfp4;
  if (role == Role::residual_out && !spec.has(Role::residual) && !spec.before_gives_h()) {
    return "needs the input residual";
  }
  if (role == Role::y_unquantized && !spec.quant) return "needs \"quant\"";
  if (role == Role::scale && !spec.quantizes_dynamically()) return "needs a quantization mode other than static";
  if (role == Role::static_scale && !spec.scales_each(ScaleSpan::tensor) && !nvfp4) {
    return "needs static quantization, or nvfp4";
  }
  if (role == Role::amax_limit && (!spec.quantizes_dynamically() || spec.has_block_format())) {
    return "needs per_token or per_group quantization";
  }
  if (role == Role::gate && spec.gated) return "cannot be combined with \"gated\", which takes the gate from x";
  return (kAngles.has(role) || role == Role::positions) && !spec.rope ? "needs \"rope\"" : "";
}

DType Family::dtype_of(const OpSpec& spec, Role role) const {
  switch (row_of(role).dtype) {
    case DTypeRule::op:
      return spec.dtype;
    case DTypeRule::result:
      return spec.quant ? spec.quant->dtype : spec.y_dtype.value_or(spec.dtype);
    case DTypeRule::param:
      return spec.tensors.among(kOfParamDType).any() ? spec.param_dtype.value_or(spec.dtype) : spec.dtype;
    case DTypeRule::input_bias:
      return spec.input_bias_dtype.value_or(spec.dtype);
    case DTypeRule::residual:
      return spec.residual_dtype.value_or(spec.dtype);
    case DTypeRule::expert_weights:
      return spec.expert_weights_dtype.value_or(spec.dtype);
    case DTypeRule::scale:
      if (spec.scale_layout() == ScaleLayout::packed_ue8m0) return DType::int32;
      return scale_format_of(spec.quant.value().mode).dtype;
    case DTypeRule::real:
      return spec.real_dtype();
    case DTypeRule::single:
      return DType::f32;
    case DTypeRule::table:
      return spec.rope.value().table_dtype.value_or(spec.dtype);
    case DTypeRule::operand:
      return operand_dtype(spec, role);
    case DTypeRule::own:
      return rule_of(spec, role).dtype;
    case DTypeRule::index:
      return DType::int64;
  }
  refuse_unnamed(row_of(role).dtype);
}

TensorRule Family::rule_of(const OpSpec& spec, Role role) const {
  const auto [first, last, trailing, fixed] = channel_axes(spec);
  const int rank = spec.shape.rank();
  TensorRule rule{role, row_of(role).dtype == DTypeRule::own ? spec.dtype : dtype_of(spec, role), axes_of_x(0, rank)};
  const auto holding = [&](ShapeRule shape) { return TensorRule{role, rule.dtype, std::move(shape), Fit::flattened}; };
  const bool is_shrunk = operand_kind(spec, role) != OperandKind::full;
  for (int axis = first; axis < last && operand_kind(spec, role) == OperandKind::per_row; ++axis) {
    rule.shape[axis] = fixed_size(1);
  }
  switch (is_shrunk ? Extent::broadcast : row_of(role).extent) {
    case Extent::as_y:
      if (narrowing_of(spec, role) > 1) rule.shape.back() = {.run = narrowing_of(spec, role)};
      [[fallthrough]];
    case Extent::as_x:
    case Extent::own:
      rule.strided_axes = trailing ? first : 0;
      return rule;
    case Extent::channels:
      return holding(axes_of_x(spec.per_head_params ? first - 1 : first, last));
    case Extent::broadcast:
      return {role, rule.dtype, rule.shape, Fit::broadcast, trailing ? first : 1};
    case Extent::one:
      return holding({fixed_size(1)});
    case Extent::scales:
      lay_out_scales(spec, rule);
      return rule;
    case Extent::units:
      rule.shape.erase(rule.shape.begin() + first);
      return holding(trailing ? axes_of_x(0, first) : rule.shape);
    case Extent::reduced:
      rule.shape[first] = fixed_size(1);
      return holding(rule.shape);
    case Extent::counts:
      return holding(axes_of_x(0, 1));
    case Extent::angles:
      if (spec.has(Role::positions)) rule.shape = {fixed_size(kDynamic), {}};
      if (spec.has(Role::positions) && role == Role::sin) rule.shaped_as = Role::cos;
      rule.shape.back() = fixed_size(rotation_of(spec).table_width());
      rule.fit = spec.has(Role::positions) ? Fit::exact : Fit::broadcast;
      rule.strided_axes = Dims::kMaxRank;
      return rule;
    case Extent::row_index:
      return {role, rule.dtype, axes_of_x(0, rank - 1), Fit::broadcast_indices, Dims::kMaxRank};
    case Extent::experts:
      return {role, rule.dtype, {fixed_size(spec.num_experts), fixed_size(spec.width())}};
    case Extent::choices:
      return {role, rule.dtype, axes_of_x(0, rank - 1), Fit::exact, std::max(rank - 2, 0)};
  }
  refuse_unnamed(row_of(role).extent);
}

// A dtype that its key cannot have is left for the launch to refuse, by the tensor's name.
void Family::infer_keys(OpSpec& spec, Role role, std::optional<DType> dtype, const Dims& shape) const {
  if (role == Role::expert_bias && spec.num_experts == 0 && shape.rank() != 0) spec.num_experts = shape[0];
  if (kOfParamDType.has(role) && !spec.param_dtype && dtype && is_real(*dtype)) spec.param_dtype = dtype;
  if (dtype != DType::f32) return;
  if (role == Role::input_bias) spec.input_bias_dtype = dtype;
  if (role == Role::expert_weights) spec.expert_weights_dtype = dtype;
  if (role == Role::residual) spec.residual_dtype = dtype;
  if (kAngles.has(role) && spec.rope && !spec.rope->table_dtype) spec.rope->table_dtype = dtype;
}

}  // namespace fusejit::detail
