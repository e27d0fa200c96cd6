#include "runtime/spec/op_spec.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <fusejit/common/arguments.cuh>

#include "runtime/spec/scalars.hpp"
#include "runtime/spec/shapes.hpp"
#include "runtime/support/errors.hpp"

namespace fusejit::detail {
namespace {

constexpr std::size_t kMaxExpressionBytes = 4096;

void check_keys_apply(const OpSpec& spec) {
  for (const auto& [key, is_set] : {std::pair{"begin_axis", spec.begin_axis != -1},
                                    {"axis", spec.axis != -1},
                                    {"groups", spec.groups != 0},
                                    {"layout", spec.layout != Layout::channels_first},
                                    {"eps", spec.eps.has_value()},
                                    {"eps_mode", spec.eps_mode != EpsMode::add},
                                    {"residual_broadcast", spec.residual_broadcast != ResidualBroadcast::none},
                                    {"round_before_weight", spec.round_before_weight},
                                    {"round_stats", spec.round_stats},
                                    {"activation", spec.activation != Activation::none},
                                    {"gated", spec.gated}}) {
    if (is_set) require_key_applies(key, spec.kind);
  }
  if (spec.kind == OpKind::activation && spec.activation == Activation::none) {
    refuse_key("activation", "is required: {}",
               names_where<Activation>([](Activation value) { return value != Activation::none; }));
  }
  if (spec.residual_alpha != 1 && !spec.has(Role::residual)) refuse_key("residual_alpha", "needs the input residual");
  if (spec.weight_offset != 0 && !spec.has(Role::weight)) refuse_key("weight_offset", "needs the input weight");
  if (spec.residual_broadcast != ResidualBroadcast::none && !spec.has(Role::residual)) {
    refuse_key("residual_broadcast", "needs the input residual");
  }
}

void check_dtypes(const OpSpec& spec) {
  if (is_code(spec.dtype)) {
    refuse_key("dtype", "is {}; it should be {} (int8 and fp8 outputs go in \"quant\")", name_of(spec.dtype),
               names_where<DType>([](DType value) { return !is_code(value); }));
  }
  for (const auto& [key, dtype] :
       {std::pair{"param_dtype", spec.param_dtype}, {"residual_dtype", spec.residual_dtype}}) {
    if (dtype && dtype != spec.dtype && dtype != DType::f32) {
      refuse_key(key, "is {}; it should be f32 or the op's dtype, {}", name_of(*dtype), name_of(spec.dtype));
    }
  }
}

void check_shape(const OpSpec& spec) {
  const Dims& shape = spec.shape;
  const int rank = shape.rank();
  const int min_rank = spec.kind == OpKind::group_norm ? 2 : 1;
  if (rank < min_rank) refuse_key("shape", "is {}; it should have {} to 8 axes", to_string(shape), min_rank);
  if (std::ranges::any_of(shape, [](std::int64_t size) { return size < kDynamic; })) {
    refuse_key("shape", "is {}; a size should be 0 or more, or -1 for one given at launch", to_string(shape));
  }
  if (product(shape) > kMaxElements) refuse_key("shape", "{} has more than 2^48 elements", to_string(shape));
  for (const auto& [key, axis] : {std::pair{"begin_axis", spec.begin_axis}, {"axis", spec.axis}}) {
    if (axis < -rank || axis >= rank) {
      refuse_key(key, "is {}; for the shape {} it should be from {} to {}", axis, to_string(shape), -rank, rank - 1);
    }
  }

  if (!spec.normalizes() && !spec.gated && !spec.quantizes_dynamically()) return;
  const auto [first, last] = channel_axes(spec);
  for (int axis = first; axis < last; ++axis) {
    if (shape[axis] == kDynamic) {
      refuse_key("shape", "is {}; axis {} cannot be -1, because the kernels are made for its size", to_string(shape),
                 axis);
    }
  }
  const Sizes sizes = sizes_of(spec, shape);
  if (sizes.channels > kMaxWidth) refuse_key("shape", "{} is wider than the limit of 2^30", to_string(shape));
  if (spec.gated && sizes.channels % 2 != 0) {
    refuse_key("shape", "is {}; a gated op needs an even last axis", to_string(shape));
  }
  if (spec.kind != OpKind::group_norm) return;
  if (spec.groups < 1) refuse_key("groups", "is required, and should be at least 1");
  if (sizes.channels == 0 || sizes.channels % spec.groups != 0) {
    refuse_key("groups", "is {}; it should divide the {} channels of the {} shape {}", spec.groups, sizes.channels,
               name_of(spec.layout), to_string(shape));
  }
}

// Why the op cannot have this optional tensor, or nothing.
std::string obstacle(const OpSpec& spec, Role role) {
  const auto unless = [](bool fine, std::string_view reason) { return std::string(fine ? "" : reason); };
  const std::string not_of_kind = fmt::format("does not apply to {}", name_of(spec.kind));
  switch (row_of(role).needs) {
    case Needs::nothing:
      return {};
    case Needs::residual:
      return unless(spec.has(Role::residual), "needs the input residual");
    case Needs::rows_or_groups:
      return unless(unit_kind(spec) != UnitKind::column, "needs l2_norm's axis to be the last");
    case Needs::quant:
      return unless(spec.quant.has_value(), "needs \"quant\"");
    case Needs::static_quant:
      return unless(spec.scales_each(ScaleSpan::tensor), "needs static quantization");
    case Needs::dynamic_quant:
      return unless(spec.quantizes_dynamically(), "needs per_token or per_group quantization");
    case Needs::centering_norm:
      return unless(spec.subtracts_mean(), not_of_kind);
    case Needs::averaging_norm:
      return unless(spec.subtracts_mean() || spec.kind == OpKind::rms_norm, not_of_kind);
    case Needs::l2_norm:
      return unless(spec.kind == OpKind::l2_norm, not_of_kind);
  }
  refuse_unnamed(row_of(role).needs);
}

void check_quant(const OpSpec& spec, const Quant& quant) {
  if (!is_code(quant.dtype)) {
    refuse_key("dtype", "is {}; it should be {}", name_of(quant.dtype), names_where<DType>(is_code));
  }
  for (const auto& [key, is_set] : {std::pair{"multiplier", quant.multiplier.has_value()},
                                    {"min", quant.min.has_value()},
                                    {"max", quant.max.has_value()},
                                    {"round", quant.round != Rounding::even},
                                    {"group_size", quant.group_size != 0},
                                    {"scale_layout", quant.scale_layout != ScaleLayout::row_major},
                                    {"power_of_two", quant.power_of_two}}) {
    if (is_set) require_quant_key_applies(key, quant);
  }
  if (quant.multiplier && spec.has(Role::static_scale)) {
    refuse_key("multiplier", "cannot be combined with the input static_scale; keep one of them");
  }
  if (spec.scales_each(ScaleSpan::tensor)) return;

  const int last_axis = spec.shape.rank() - 1;
  if (spec.kind == OpKind::group_norm || product(spec.shape, channel_axes(spec).first) != spec.shape[last_axis]) {
    refuse_key("mode", "{} needs an op over the last axis alone; use static, or quantize with a separate add op",
               name_of(quant.mode));
  }
  if (!spec.scales_each(ScaleSpan::group)) return;
  if (quant.group_size != 32 && quant.group_size != 64 && quant.group_size != 128) {
    refuse_key("group_size", "is required, and should be 32, 64 or 128");
  }
  if (const std::int64_t width = shape_of(spec, Role::y, spec.shape)[last_axis]; width % quant.group_size != 0) {
    refuse_key("group_size", "is {}; it should divide the last axis of y, which is {}", quant.group_size, width);
  }
}

void check_epilogue(const Epilogue& epilogue) {
  const std::string& text = epilogue.expression;
  if (text.find_first_not_of(" \t\r\n") == std::string::npos) refuse_key("expression", "is required");
  if (text.size() > kMaxExpressionBytes) {
    refuse_key("expression", "is longer than the limit of {} bytes", kMaxExpressionBytes);
  }
  if (const std::size_t at = text.find_first_of(std::string_view(";{}#\\\0", 6)); at != std::string::npos) {
    refuse_key("expression", "holds {}; it should be one expression in v", in_quotes(text.substr(at, 1)));
  }
  if (epilogue.scalars.size() > kernels::kMaxEpilogueScalars) {
    refuse_key("scalars", "has {} names; the limit is {}", epilogue.scalars.size(), kernels::kMaxEpilogueScalars);
  }
  for (const auto& [name, value] : epilogue.scalars) {
    if (!is_identifier(name) || name == "v") {
      refuse_key("scalars", "{} should be a C++ identifier other than v", in_quotes(name));
    }
  }
}

}  // namespace

void check_pins(const OpSpec& spec) {
  const auto [pack, block] = spec.launch;
  const auto widest = static_cast<int>(32 / size_of(spec.dtype));
  if (pack != 0 && (pack < 0 || pack > widest || !std::has_single_bit(static_cast<unsigned>(pack)))) {
    refuse_key("pack_size", "is {}; for {} it should be a power of two up to {}", pack, name_of(spec.dtype), widest);
  }
  if (const int least = spec.quant ? spec.quant->group_size / kernels::kWarp : 0; pack != 0 && pack < least) {
    refuse_key("pack_size", "is {}; with this group_size it should be at least {}", pack, least);
  }
  if (block < 0 || block > 1024 || block % kernels::kWarp != 0) {
    refuse_key("block_size", "is {}; it should be a multiple of 32 up to 1024", block);
  }
}

bool key_applies(std::string_view key, OpKind kind) {
  const bool over_rows = kind == OpKind::layer_norm || kind == OpKind::rms_norm;
  if (key == "begin_axis") return over_rows;
  if (key == "axis" || key == "eps_mode") return kind == OpKind::l2_norm;
  if (key == "groups" || key == "layout" || key == "residual_broadcast") return kind == OpKind::group_norm;
  if (key == "round_stats") return over_rows || kind == OpKind::group_norm;
  if (key == "eps" || key == "round_before_weight") return kind != OpKind::activation && kind != OpKind::add;
  if (key == "gated") return kind == OpKind::activation;
  return key != "activation" || kind != OpKind::add;
}

void require_key_applies(std::string_view key, OpKind kind) {
  if (!key_applies(key, kind)) refuse_key(key, "does not apply to {}", name_of(kind));
}

bool quant_key_applies(std::string_view key, const Quant& quant) {
  if (key == "multiplier" || key == "min" || key == "max") return quant.mode == QuantMode::static_;
  if (key == "group_size" || key == "scale_layout" || key == "power_of_two") return quant.mode == QuantMode::per_group;
  return key != "round" || is_integer(quant.dtype);
}

void require_quant_key_applies(std::string_view key, const Quant& quant) {
  if (!quant_key_applies(key, quant)) {
    refuse_key(key, "does not apply to {} quantization to {}", name_of(quant.mode), name_of(quant.dtype));
  }
}

OpSpec validated(OpSpec spec) {
  check_keys_apply(spec);
  check_dtypes(spec);
  check_shape(spec);
  if (spec.quant) within("in \"quant\"", [&] { check_quant(spec, *spec.quant); });
  if (spec.epilogue) within("in \"epilogue\"", [&] { check_epilogue(*spec.epilogue); });
  within("in \"launch\"", [&] { check_pins(spec); });
  for (const Role role : spec.tensors) {
    if (const std::string reason = obstacle(spec, role); !reason.empty()) {
      refuse_key(kOutputs.has(role) ? "outputs" : "inputs", "{} {}", name_of(role), reason);
    }
  }
  if (const auto fault = find_fault(spec, default_scalars(spec))) refuse_key(fault->key, "{}", fault->problem);

  for (const Role role : kImplied) spec.tensors.add(role, obstacle(spec, role).empty());
  return spec;
}

std::string describe(const OpSpec& spec) {
  return spec.name.empty() ? std::string(name_of(spec.kind)) : "op " + in_quotes(spec.name);
}

}  // namespace fusejit::detail
