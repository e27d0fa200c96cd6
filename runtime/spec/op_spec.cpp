#include "runtime/spec/op_spec.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "runtime/ops/family.hpp"
#include "runtime/spec/fields.hpp"
#include "runtime/spec/quant.hpp"
#include "runtime/spec/rope.hpp"
#include "runtime/spec/scalars.hpp"
#include "runtime/support/errors.hpp"

namespace fusejit::detail {
namespace {

constexpr std::size_t kMaxExpressionBytes = 4096;

// Throws a ConfigError if an enum holds a number without a name.
template <class Struct>
void check_enums(const Struct& from) {
  visit_set_keys(from, [&]<class T>(std::string_view /*key*/, const T& value) {
    if constexpr (std::is_enum_v<T>) {
      if (name_of(value) == kUnnamed) refuse_unnamed(value);
    } else if constexpr (HasKeys<T>) {
      check_enums(value);
    }
  });
}

void check_step_keys(const OpSpec& spec) {
  if (spec.residual_alpha != 1 && !spec.has(Role::residual)) refuse_key("residual_alpha", "needs the input residual");
  if (spec.weight_offset != 0 && !has_norm_weights(spec)) refuse_key("weight_offset", "needs a norm's weight");
  if (spec.gate_layout != GateLayout::halves && !spec.gated) refuse_key("gate_layout", "needs \"gated\"");
  if (spec.clamps_gate() && !spec.gated && !spec.has(Role::gate)) {
    refuse_key(spec.gate_limit ? "gate_limit" : "up_offset", "needs \"gated\" or the input gate");
  }
  if (spec.gate_before_norm && !spec.has(Role::gate)) refuse_key("gate_before_norm", "needs the input gate");
  if (spec.per_head_params && spec.shape.rank() < 2) refuse_key("per_head_params", "needs a shape of two axes or more");
}

void check_tensors(const OpSpec& spec, const Kind& kind) {
  for (const Role role : spec.tensors) {
    const std::string reason = kind.tensors.has(role) ? family_of(spec.kind).obstacle(spec, role)
                                                      : fmt::format("does not apply to {}", name_of(spec.kind));
    if (!reason.empty()) refuse_key(kOutputs.has(role) ? "outputs" : "inputs", "{} {}", name_of(role), reason);
  }
  if (spec.rope && spec.tensors.among(kAngles) != kAngles) refuse_key("rope", "needs the inputs cos and sin");
  if (spec.per_head_params && !spec.tensors.among(kParameters).any()) {
    refuse_key("per_head_params", "needs a parameter, such as the input weight");
  }
}

void check_dtypes(const OpSpec& spec, const Kind& kind) {
  for (const auto& [key, dtype] :
       {std::pair{"dtype", std::optional(spec.dtype)}, {"y_dtype", spec.y_dtype}, {"param_dtype", spec.param_dtype}}) {
    if (dtype && !kind.takes_dtype(*dtype)) {
      refuse_key(key, "is {}; it should be {} (int8, fp8 and fp4 outputs go in \"quant\")", name_of(*dtype),
                 names_where<DType>(kind.takes_dtype));
    }
  }
  if (spec.y_dtype && spec.quant) refuse_key("y_dtype", "cannot be combined with \"quant\", which gives y its dtype");
  for (const auto& [key, role] : {std::pair{"input_bias_dtype", Role::input_bias},
                                  {"residual_dtype", Role::residual},
                                  {"expert_weights_dtype", Role::expert_weights}}) {
    if (const DType dtype = dtype_of(spec, role); dtype != spec.dtype && dtype != DType::f32) {
      refuse_key(key, "is {}; it should be f32 or the op's dtype, {}", name_of(dtype), name_of(spec.dtype));
    }
  }
}

void check_shape(const Dims& shape, int least_rank) {
  if (shape.rank() < least_rank) {
    refuse_key("shape", "is {}; it should have {} to 8 axes", to_string(shape), least_rank);
  }
  if (std::ranges::any_of(shape, [](std::int64_t size) { return size < kDynamic; })) {
    refuse_key("shape", "is {}; a size should be 0 or more, or -1 for one given at launch", to_string(shape));
  }
  if (product(shape) > kMaxElements) refuse_key("shape", "{} has more than 2^48 elements", to_string(shape));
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

void check_fixed_axes(const OpSpec& spec) {
  const auto [first, last, trailing, fixed] = channel_axes(spec);
  if (!fixed) return;
  for (int axis = first; axis < last; ++axis) {
    if (spec.shape[axis] == kDynamic) {
      refuse_key("shape", "is {}; axis {} cannot be -1, because the kernels are made for its size",
                 to_string(spec.shape), axis);
    }
  }
  if (product(spec.shape, first, last) > kMaxWidth) {
    refuse_key("shape", "{} is wider than the limit of 2^30", to_string(spec.shape));
  }
}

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
  const std::optional<OpKey> listed = find_name<OpKey>(key);
  return !listed || kind_of(kind).keys.has(*listed);
}

void require_key_applies(std::string_view key, OpKind kind) {
  if (!key_applies(key, kind)) refuse_key(key, "does not apply to {}", name_of(kind));
}

OpSpec validated(OpSpec spec) {
  check_enums(spec);
  const Kind kind = kind_of(spec.kind);
  visit_set_keys(spec, [&](std::string_view key, const auto& /*value*/) { require_key_applies(key, spec.kind); });
  check_dtypes(spec, kind);
  check_shape(spec.shape, kind.least_rank);
  family_of(spec.kind).check(spec);
  check_step_keys(spec);
  if (spec.rope) within("in \"rope\"", [&] { check_rope(spec); });
  if (spec.quant) within("in \"quant\"", [&] { check_quant(spec, *spec.quant); });
  if (spec.epilogue) within("in \"epilogue\"", [&] { check_epilogue(*spec.epilogue); });
  within("in \"launch\"", [&] { check_pins(spec); });
  check_tensors(spec, kind);
  if (const auto fault = find_fault(spec, default_scalars(spec), scalars_taken(spec))) {
    refuse_key(fault->key, "{}", fault->problem);
  }
  for (const Role role : kind.implied) spec.tensors.add(role, family_of(spec.kind).obstacle(spec, role).empty());
  return spec;
}

std::string describe(const OpSpec& spec) {
  return spec.name.empty() ? std::string(name_of(spec.kind)) : "op " + in_quotes(spec.name);
}

}  // namespace fusejit::detail
