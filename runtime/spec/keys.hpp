// The tables of keys and of scalars. Specs, configs, launches and Python all learn from them what an op can be given.
// These are the rows that the shared steps read, and each family adds its own in its tables.hpp.
#pragma once

#include <cstdint>

#include "runtime/ops/families.hpp"
#include "runtime/support/enum_set.hpp"

// ROW(key, type, default). The key is also a member of OpSpec, and of the public spec of each op that takes the key.
// clang-format off
#define FUSEJIT_KEYS(ROW)                                                \
  FUSEJIT_FAMILY_ROWS(KEYS, ROW)                                         \
  ROW(eps,                  std::optional<double>,   {})                 \
  ROW(param_dtype,          std::optional<DType>,    {})                 \
  ROW(residual_dtype,       std::optional<DType>,    {})                 \
  ROW(residual_alpha,       double,                  1)                  \
  ROW(weight_offset,        double,                  0)                  \
  ROW(round_before_weight,  bool,                    false)              \
  ROW(round_stats,          bool,                    false)              \
  ROW(activation,           Activation,              Activation::none)   \
  ROW(gated,                bool,                    false)              \
  ROW(epilogue,             std::optional<Epilogue>, {})                 \
  ROW(quant,                std::optional<Quant>,    {})                 \
  ROW(gate_before_norm,     bool,                    false)              \
  ROW(gate_layout,          GateLayout,              GateLayout::halves) \
  ROW(gate_limit,           std::optional<double>,   {})                 \
  ROW(up_offset,            std::optional<double>,   {})                 \
  ROW(per_head_params,      bool,                    false)              \
  ROW(y_dtype,              std::optional<DType>,    {})                 \
  ROW(rope,                 std::optional<Rope>,     {})                 \
  ROW(input_bias_dtype,     std::optional<DType>,    {})                 \
  ROW(num_experts,          std::int64_t,            0)                  \
  ROW(experts_per_token,    std::int64_t,            0)                  \
  ROW(expert_weights_dtype, std::optional<DType>,    {})                 \
  ROW(before,               std::string,             {})                 \
  ROW(after,                std::string,             {})                 \
  ROW(operand_dtypes,       std::vector<DType>,      {})                 \
  ROW(operand_kinds,        std::vector<OperandKind>, {})

// The keys that a launch may override, which never reach a kernel's source.
// ROW(key, what holds the key, its value if left out, its range, whether this op takes it, what that needs)
#define FUSEJIT_STEP_SCALARS(ROW)                                                                                    \
  ROW(eps,            spec,  default_eps(spec),      not_negative, normalizes(spec),         "a norm")               \
  ROW(residual_alpha, spec,  1,                      finite,       spec.has(Role::residual), "the input residual")   \
  ROW(weight_offset,  spec,  0,                      finite,       has_norm_weights(spec),   "a norm's weight")      \
  ROW(multiplier,     quant, 1,                      finite,       spec.has_multiplier(),                            \
      "static quantization without the input static_scale")                                                          \
  ROW(min,            quant, -limit_of(quant),       code,         spec.scales_each(ScaleSpan::tensor),              \
      "static quantization")                                                                                         \
  ROW(max,            quant, limit_of(quant),        code,         spec.scales_each(ScaleSpan::tensor),              \
      "static quantization")                                                                                         \
  ROW(gate_limit,     spec,  kNoLimit,               limit,        spec.clamps_gate(), "a gate_limit or an up_offset") \
  ROW(up_offset,      spec,  0,                      finite,       spec.clamps_gate(), "a gate_limit or an up_offset")
// clang-format on
#define FUSEJIT_SCALARS(ROW) FUSEJIT_STEP_SCALARS(ROW) FUSEJIT_FAMILY_ROWS(SCALARS, ROW)

namespace fusejit::detail {

#define FUSEJIT_ROW(name, ...) name,
enum class OpKey : std::uint8_t { FUSEJIT_KEYS(FUSEJIT_ROW) };
enum class Scalar : std::uint8_t { FUSEJIT_SCALARS(FUSEJIT_ROW) };
#undef FUSEJIT_ROW

using KeySet = EnumSet<OpKey>;
using ScalarSet = EnumSet<Scalar>;

}  // namespace fusejit::detail
