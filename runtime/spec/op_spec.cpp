#include "runtime/spec/op_spec.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <fusejit/common/arguments.cuh>

#include "runtime/spec/quant.hpp"
#include "runtime/spec/rope.hpp"
#include "runtime/spec/scalars.hpp"
#include "runtime/spec/shapes.hpp"
#include "runtime/spec/tensor_needs.hpp"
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
                                    {"gated", spec.gated},
                                    {"gate_before_norm", spec.gate_before_norm},
                                    {"gate_layout", spec.gate_layout != GateLayout::halves},
                                    {"gate_limit", spec.gate_limit.has_value()},
                                    {"up_offset", spec.up_offset.has_value()},
                                    {"per_head_params", spec.per_head_params},
                                    {"y_dtype", spec.y_dtype.has_value()},
                                    {"input_bias_dtype", spec.input_bias_dtype.has_value()},
                                    {"residual_dtype", spec.residual_dtype.has_value()},
                                    {"rope", spec.rope.has_value()},
                                    {"quant", spec.quant.has_value()},
                                    {"epilogue", spec.epilogue.has_value()},
                                    {"kv_heads", spec.kv_heads != 0},
                                    {"cache_dtype", spec.cache_dtype.has_value()}}) {
    if (is_set) require_key_applies(key, spec.kind);
  }
  if (spec.kind == OpKind::activation && spec.activation == Activation::none) {
    refuse_key("activation", "is required: {}",
               names_where<Activation>([](Activation value) { return value != Activation::none; }));
  }
  if (spec.residual_alpha != 1 && !spec.has(Role::residual)) refuse_key("residual_alpha", "needs the input residual");
  if (spec.weight_offset != 0 && !spec.has_weights()) refuse_key("weight_offset", "needs the input weight");
  if (spec.residual_broadcast != ResidualBroadcast::none && !spec.has(Role::residual)) {
    refuse_key("residual_broadcast", "needs the input residual");
  }
  if (spec.axis != -1 && spec.begin_axis != -1) {
    refuse_key("axis", "cannot be combined with begin_axis; keep one of them");
  }
}

void check_gates(const OpSpec& spec) {
  if (name_of(spec.gate_layout) == kUnnamed) refuse_unnamed(spec.gate_layout);
  if (spec.gate_layout != GateLayout::halves && !spec.gated) refuse_key("gate_layout", "needs \"gated\"");
  if (spec.clamps_gate() && !spec.gated && !spec.has(Role::gate)) {
    refuse_key(spec.gate_limit ? "gate_limit" : "up_offset", "needs \"gated\" or the input gate");
  }
  if (!spec.gate_before_norm) return;
  if (!spec.has(Role::gate)) refuse_key("gate_before_norm", "needs the input gate");
  if (!over_trailing_axes(spec)) refuse_key("gate_before_norm", "needs a norm over the last axes");
}

void check_heads(const OpSpec& spec) {
  for (const auto& [key, is_set] :
       {std::pair{"per_head_params", spec.per_head_params}, {"rope", spec.rope.has_value()}}) {
    if (is_set && !over_last_axis(spec)) refuse_key(key, "needs an op over the last axis alone");
  }
  if (spec.per_head_params && spec.shape.rank() < 2) refuse_key("per_head_params", "needs a shape of two axes or more");
  if (spec.rope) within("in \"rope\"", [&] { check_rope(spec); });
  if (spec.kind != OpKind::qkv) return;
  if (const std::int64_t width = spec.shape[spec.shape.rank() - 1]; width == 0 || width % 2 != 0) {
    refuse_key("shape", "is {}; the last axis of qkv should be even, and not 0", to_string(spec.shape));
  }
  if (spec.kv_heads < 1 || spec.kv_heads > kMaxHeads) {
    refuse_key("kv_heads", "is required, and should be from 1 to {}", kMaxHeads);
  }
  if (!spec.normalizes() && (spec.eps || spec.round_before_weight)) {
    refuse_key(spec.eps ? "eps" : "round_before_weight", "needs the input weight or k_weight");
  }
}

void check_dtypes(const OpSpec& spec) {
  for (const auto& [key, dtype] :
       {std::pair{"dtype", std::optional(spec.dtype)}, {"y_dtype", spec.y_dtype}, {"param_dtype", spec.param_dtype}}) {
    if (dtype && !is_real(*dtype)) {
      refuse_key(key, "is {}; it should be {} (int8, fp8 and fp4 outputs go in \"quant\")", name_of(*dtype),
                 names_where<DType>(is_real));
    }
  }
  if (spec.y_dtype && spec.quant) refuse_key("y_dtype", "cannot be combined with \"quant\", which gives y its dtype");
  for (const auto& [key, role] :
       {std::pair{"input_bias_dtype", Role::input_bias}, {"residual_dtype", Role::residual}}) {
    if (const DType dtype = dtype_of(spec, role); dtype != spec.dtype && dtype != DType::f32) {
      refuse_key(key, "is {}; it should be f32 or the op's dtype, {}", name_of(dtype), name_of(spec.dtype));
    }
  }
  if (!spec.cache_dtype) return;
  if (!spec.tensors.among(kCaches).any()) refuse_key("cache_dtype", "needs the output k_cache or v_cache");
  if (spec.cache_dtype != spec.dtype && !is_fp8_code(*spec.cache_dtype)) {
    refuse_key("cache_dtype", "is {}; it should be the op's dtype, {}, or else {}", name_of(*spec.cache_dtype),
               name_of(spec.dtype), names_where<DType>(is_fp8_code));
  }
}

void check_shape(const OpSpec& spec) {
  const Dims& shape = spec.shape;
  const int rank = shape.rank();
  const int min_rank = spec.kind == OpKind::qkv ? 3 : (spec.kind == OpKind::group_norm ? 2 : 1);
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

  if (!spec.has_fixed_channels()) return;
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
  const int widest = spec.widest_pack();
  if (pack != 0 && (pack < 0 || pack > widest || !std::has_single_bit(static_cast<unsigned>(pack)))) {
    refuse_key("pack_size", "is {}; for {} it should be a power of two up to {}", pack, name_of(spec.dtype), widest);
  }
  if (pack != 0 && pack < spec.shortest_pack()) {
    refuse_key("pack_size", "is {}; with this \"quant\" it should be at least {}", pack, spec.shortest_pack());
  }
  if (pack != 0 && spec.rope && !rope_allows_pack(spec, pack)) {
    refuse_key("pack_size", "is {}; with this \"rope\" it can be {}", pack, rotation_of(spec).longest_pack(widest));
  }
  if (block < 0 || block > 1024 || block % kernels::kWarp != 0) {
    refuse_key("block_size", "is {}; it should be a multiple of 32 up to 1024", block);
  }
}

bool key_applies(std::string_view key, OpKind kind) {
  const auto among = [key](std::initializer_list<std::string_view> keys) { return std::ranges::count(keys, key) != 0; };
  const bool over_rows = kind == OpKind::layer_norm || kind == OpKind::rms_norm;
  const bool is_qkv = kind == OpKind::qkv;
  if (key == "begin_axis") return over_rows;
  if (key == "eps_mode") return kind == OpKind::l2_norm;
  if (among({"axis", "gate_before_norm"})) return over_rows || kind == OpKind::l2_norm;
  if (among({"groups", "layout", "residual_broadcast"})) return kind == OpKind::group_norm;
  if (key == "round_stats") return over_rows || kind == OpKind::group_norm;
  if (among({"eps", "round_before_weight"})) return kind != OpKind::activation && kind != OpKind::add;
  if (among({"gated", "gate_layout"})) return kind == OpKind::activation;
  if (among({"activation", "gate_limit", "up_offset"})) return kind != OpKind::add && !is_qkv;
  if (key == "per_head_params") return kind != OpKind::group_norm;
  if (key == "rope") return over_rows || kind == OpKind::add || is_qkv;
  if (among({"kv_heads", "cache_dtype"})) return is_qkv;
  return !is_qkv || !among({"quant", "epilogue", "y_dtype", "input_bias_dtype", "residual_dtype", "residual_alpha"});
}

void require_key_applies(std::string_view key, OpKind kind) {
  if (!key_applies(key, kind)) refuse_key(key, "does not apply to {}", name_of(kind));
}

OpSpec validated(OpSpec spec) {
  check_keys_apply(spec);
  check_dtypes(spec);
  check_shape(spec);
  check_gates(spec);
  check_heads(spec);
  if (spec.quant) within("in \"quant\"", [&] { check_quant(spec, *spec.quant); });
  if (spec.epilogue) within("in \"epilogue\"", [&] { check_epilogue(*spec.epilogue); });
  within("in \"launch\"", [&] { check_pins(spec); });
  check_tensor_list(spec);
  if (const auto fault = find_fault(spec, default_scalars(spec))) refuse_key(fault->key, "{}", fault->problem);
  spec.tensors = spec.tensors | implied_tensors(spec);
  return spec;
}

std::string describe(const OpSpec& spec) {
  return spec.name.empty() ? std::string(name_of(spec.kind)) : "op " + in_quotes(spec.name);
}

}  // namespace fusejit::detail
