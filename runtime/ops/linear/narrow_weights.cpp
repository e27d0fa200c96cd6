#include "runtime/ops/linear/narrow_weights.hpp"

#include <bit>

#include "runtime/support/errors.hpp"
#include "runtime/support/integers.hpp"

namespace fusejit::detail::linear {
namespace {

DType scale_dtype_of(const OpSpec& spec) { return spec.weight_scale_dtype.value_or(DType::f32); }

constexpr int kNvfp4Block = scale_format_of(QuantMode::nvfp4).block;
constexpr ScalePlacement kSwizzled = placement_of(ScaleLayout::swizzled);
constexpr std::int64_t kCheckpointBlock = 128;  // the only block that checkpoints cut short at a weight's edge

bool holds_scales(DType dtype) {
  return (is_real(dtype) && dtype != DType::f64) || dtype == DType::fp8_e4m3 || dtype == DType::fp8_e8m0 ||
         dtype == DType::int32;
}

bool is_run(std::int64_t size) {
  return size > 0 && size <= kMaxWidth && std::has_single_bit(static_cast<std::uint64_t>(size));
}

void check_codes(const OpSpec& spec) {
  const DType codes = weight_dtype_of(spec);
  if (!is_code(codes)) {
    refuse_key("weight_dtype", "is {}; it should be the op's dtype, {}, or else {}", name_of(codes),
               name_of(spec.dtype), names_where<DType>(is_code));
  }
  if (size_of(spec.dtype) != 2) {
    refuse_key("weight_dtype", "is {}, which needs an x of f16 or bf16, and not {}", name_of(codes),
               name_of(spec.dtype));
  }
  if (codes != DType::fp4_e2m1) return;
  if (spec.transposed) refuse_key("transposed", "cannot be combined with fp4_e2m1, whose pairs of codes lie along K");
  if (spec.width() % 2 != 0) refuse_key("weight_dtype", "fp4_e2m1 needs an even K, and not {}", spec.width());
}

void check_grid(const OpSpec& spec) {
  const DType dtype = scale_dtype_of(spec);
  if (!holds_scales(dtype)) {
    refuse_key("weight_scale_dtype", "is {}; it should be {}", name_of(dtype), names_where<DType>(holds_scales));
  }
  const std::int64_t group = spec.weight_group_size;
  const bool is_nvfp4 = weight_dtype_of(spec) == DType::fp4_e2m1 && dtype == DType::fp8_e4m3;
  if (group != 0 && (!is_run(group) || group < (is_nvfp4 ? 1 : 2) * kNvfp4Block)) {
    refuse_key("weight_group_size",
               "is {}; it should be a power of two from 32 on, or 16 for fp4_e2m1 with scales of fp8_e4m3", group);
  }
  if (spec.weight_group_outputs != 0 && !is_run(spec.weight_group_outputs)) {
    refuse_key("weight_group_outputs", "is {}; it should be a power of two", spec.weight_group_outputs);
  }
  if (dtype == DType::int32 && group == 0) refuse_key("weight_scale_dtype", "int32 needs \"weight_group_size\"");
  if (spec.swizzled_scales && (size_of(dtype) != 1 || group == 0 || spec.weight_group_outputs > 1)) {
    refuse_key("swizzled_scales", "needs \"weight_group_size\", and for each output its own scales of one byte");
  }
}

// How many of `size` share each of `count` scales. 0 if that takes a key to say.
std::int64_t run_for(std::int64_t size, std::int64_t count) {
  if (size % count == 0) return is_run(size / count) ? size / count : 0;
  return divide_up(size, kCheckpointBlock) == count ? kCheckpointBlock : 0;
}

}  // namespace

ScaleGrid scale_grid_of(const OpSpec& spec) {
  const DType dtype = scale_dtype_of(spec);
  const bool is_packed = dtype == DType::int32;
  const std::int64_t values = spec.weight_group_size != 0 ? spec.weight_group_size : kMaxWidth;
  return {is_packed ? DType::fp8_e8m0 : dtype, values, std::max<std::int64_t>(spec.weight_group_outputs, 1),
          divide_up(spec.width(), values), is_packed ? 4 : 1};
}

void check_weight_format(const OpSpec& spec) {
  if (is_narrow(spec)) check_codes(spec);
  for (const WeightRow& row : weights_of(spec)) {
    for (const auto& [role, kind] : {std::pair{row.scale, kGroupScales}, {row.static_scale, kStaticScales}}) {
      if (is_narrow(spec) && !spec.has(role) && spec.tensors.among(kind).any()) {
        refuse_key("inputs", "has {}, and so needs {} too", name_of(*spec.tensors.among(kind).begin()), name_of(role));
      }
    }
  }
  if (spec.has(Role::weight_scale)) return check_grid(spec);
  for (const auto& [key, is_set] : {std::pair{"weight_scale_dtype", spec.weight_scale_dtype.has_value()},
                                    {"weight_group_size", spec.weight_group_size != 0},
                                    {"weight_group_outputs", spec.weight_group_outputs != 0},
                                    {"swizzled_scales", spec.swizzled_scales}}) {
    if (is_set) refuse_key(key, "needs the input weight_scale");
  }
}

TensorRule rule_of_scales(const OpSpec& spec, Role role) {
  const std::int64_t experts = std::max<std::int64_t>(spec.num_experts, 1);
  TensorRule rule{role, DType::f32, {fixed_size(experts)}, Fit::broadcast_indices, Dims::kMaxRank};
  if (kStaticScales.has(role)) return rule;
  const ScaleGrid grid = scale_grid_of(spec);
  const std::int64_t outputs = spec.*row_for(role)->columns;
  rule.dtype = scale_dtype_of(spec);
  if (spec.swizzled_scales) {
    // Scales that are padded for each expert could pass for these, so only a flat tensor says what it is.
    const bool is_clear = experts == 1 || outputs % kSwizzled.row_multiple == 0;
    const std::int64_t rows = round_up(experts * outputs, kSwizzled.row_multiple);
    return {role,
            rule.dtype,
            {fixed_size(rows * round_up(grid.in_row, kSwizzled.scales_in_word))},
            is_clear ? Fit::tiles : Fit::exact};
  }
  if (!has_experts(spec)) rule.shape.clear();
  rule.shape.push_back(fixed_size(divide_up(outputs, grid.outputs)));
  rule.shape.push_back(fixed_size(divide_up(grid.in_row, grid.in_element)));
  return rule;
}

void infer_scale_keys(OpSpec& spec, const WeightRow& row, std::optional<DType> dtype, const Dims& shape) {
  if (!spec.weight_scale_dtype && dtype != DType::f32) spec.weight_scale_dtype = dtype;
  const DType stored = scale_dtype_of(spec);
  const bool is_block = stored == DType::fp8_e8m0 || stored == DType::fp8_e4m3;
  const int rank = shape.rank();
  const std::int64_t outputs = spec.*row.columns;
  // Swizzled scales are padded to whole tiles, so they are more than one for each output.
  spec.swizzled_scales |= is_block && rank == 1 && shape[0] > std::max(outputs, spec.num_experts);
  if (spec.swizzled_scales && spec.weight_group_size == 0) {
    spec.weight_group_size = scale_format_of(stored == DType::fp8_e4m3 ? QuantMode::nvfp4 : QuantMode::mx).block;
  }
  if (spec.swizzled_scales || rank != (has_experts(spec) ? 3 : 2) || product(shape) == 0) return;

  // Scales with their axes the wrong way round could pass for blocks.
  const bool looks_transposed = outputs > 1 && shape[rank - 1] == outputs && shape[rank - 2] != outputs;
  if (looks_transposed && spec.weight_group_size == 0) {
    refuse_argument(name_of(row.scale),
                    "has shape {}; the {} outputs should come before the groups, so transpose it, or give "
                    "weight_group_size if it is meant so",
                    to_string(shape), outputs);
  }
  const auto infer = [&](std::int64_t& key, std::string_view name, std::int64_t size, std::int64_t count) {
    if (key != 0 || count == 1 || size == 0) return;
    if (key = run_for(size, count); key != 0) return;
    refuse_argument(name_of(row.scale),
                    "has shape {}, for {} outputs and {} inputs; that gives no power of two for {}, so check the "
                    "shape or give that key",
                    to_string(shape), outputs, spec.width(), name);
  };
  if (shape[rank - 2] != outputs) infer(spec.weight_group_outputs, "weight_group_outputs", outputs, shape[rank - 2]);
  if (stored != DType::int32) infer(spec.weight_group_size, "weight_group_size", spec.width(), shape[rank - 1]);
}

}  // namespace fusejit::detail::linear
