// What an op computes. The fields have the names and meanings of a config entry's keys: see docs/ops.md.
#pragma once

#include <cstdint>
#include <fusejit/tensor.hpp>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace fusejit {

enum class OpKind : std::uint8_t {
  layer_norm,
  rms_norm,
  group_norm,
  l2_norm,
  activation,
  add,
  qkv,
  linear,
  attention,
  sample,
  route,
  pointwise
};
enum class Activation : std::uint8_t { none, gelu_tanh, gelu, silu, relu, sigmoid, relu2, quick_gelu };
enum class Layout : std::uint8_t { channels_first, channels_last };
enum class EpsMode : std::uint8_t { add, clamp };
enum class ResidualBroadcast : std::uint8_t { none, channel, sample_channel };
enum class QuantMode : std::uint8_t { static_, per_token, per_group, mx, nvfp4 };
enum class Rounding : std::uint8_t { even, away };
enum class ScaleLayout : std::uint8_t { row_major, column_major, swizzled, column_major_batched, packed_ue8m0 };
enum class ScaleRounding : std::uint8_t { ceil, floor };
enum class GateLayout : std::uint8_t { halves, interleaved };
enum class RopeStyle : std::uint8_t { half, interleaved };
enum class OperandKind : std::uint8_t { full, broadcast, per_row };

// In a spec's shape: a size that each launch gives.
inline constexpr std::int64_t kDynamic = -1;

struct Quant {
  DType dtype = DType::int8;
  QuantMode mode = QuantMode::static_;
  std::optional<double> multiplier{};  // static without `static_scale`; default 1
  std::optional<double> min{};         // static; the default bounds are the dtype's limits
  std::optional<double> max{};
  Rounding round = Rounding::even;
  int group_size = 0;
  ScaleLayout scale_layout = ScaleLayout::row_major;
  bool power_of_two = false;
  ScaleRounding scale_rounding = ScaleRounding::ceil;  // mx
};

// A CUDA expression in the value `v` and the named scalars. It is code: trust it as code.
struct Epilogue {
  std::string expression{};
  std::map<std::string, double> scalars{};
};

// A rotary embedding, by the inputs `cos` and `sin`.
struct Rope {
  RopeStyle style = RopeStyle::half;
  std::optional<int> head_dim{};  // default: the last axis
  std::optional<int> dims{};      // of each head, that turn; default: all
  int offset = 0;                 // of the first that turns
  std::optional<DType> table_dtype{};
  bool full_tables = false;  // an entry for each value that turns, and not one for each pair
};

// Zero leaves the choice to the planner.
struct LaunchPins {
  int pack_size = 0;
  int block_size = 0;

  bool operator==(const LaunchPins&) const = default;
};

// Setting a field that does not apply to `Kind` is a ConfigError when the op is created.
template <OpKind Kind>
struct Spec {
  std::string name{};  // for messages and recorded configs only
  DType dtype = DType::f32;
  Dims shape{};

  int begin_axis = -1;
  int axis = -1;
  std::int64_t groups = 0;
  Layout layout = Layout::channels_first;
  std::optional<double> eps{};
  EpsMode eps_mode = EpsMode::add;

  // Optional inputs.
  bool weight = false;
  bool bias = false;
  bool input_bias = false;
  bool residual = false;
  bool x_gate = false;
  bool mod_scale = false;
  bool mod_shift = false;
  bool static_scale = false;
  bool amax_limit = false;

  // Optional outputs.
  bool residual_out = false;
  bool mean = false;
  bool variance = false;
  bool rstd = false;
  bool norm = false;
  bool y_unquantized = false;

  std::optional<DType> param_dtype{};
  std::optional<DType> residual_dtype{};
  ResidualBroadcast residual_broadcast = ResidualBroadcast::none;
  double residual_alpha = 1;
  double weight_offset = 0;
  bool round_before_weight = false;
  bool round_stats = false;
  Activation activation = Activation::none;
  bool gated = false;
  std::optional<Epilogue> epilogue{};
  std::optional<Quant> quant{};
  LaunchPins launch{};
  bool pdl = true;

  // More optional inputs. The op qkv has `k` by itself, and `v` with a `v_cache`.
  bool input_norm_weight = false;
  bool gate = false;
  bool row_counts = false;
  bool cos = false;
  bool sin = false;
  bool positions = false;
  bool k_weight = false;
  bool slots = false;
  bool k_scale = false;
  bool v_scale = false;

  // More optional outputs. Without a `k_cache`, the op qkv has `k_out` by itself.
  bool k_out = false;
  bool k_cache = false;
  bool v_cache = false;

  bool gate_before_norm = false;
  GateLayout gate_layout = GateLayout::halves;
  std::optional<double> gate_limit{};
  std::optional<double> up_offset{};
  bool per_head_params = false;
  std::optional<DType> y_dtype{};
  std::optional<Rope> rope{};
  std::int64_t kv_heads = 0;
  std::optional<DType> cache_dtype{};
  std::optional<DType> input_bias_dtype{};
  bool places = false;  // an optional input of qkv, instead of `slots`

  // Optional inputs, with which x is the weighted sum of several rows.
  bool expert_weights = false;
  bool sources = false;
  std::optional<DType> expert_weights_dtype{};
  std::int64_t num_experts = 0;  // with these, the op has the inputs `experts` and `expert_bias`

  // Expressions, of docs/pointwise.md. The op has an input for each of `operand_dtypes`: in1, in2 and so on.
  std::string before{};
  std::string after{};
  std::string expression{};  // of the op pointwise
  std::vector<DType> operand_dtypes{};
  std::vector<OperandKind> operand_kinds{};
};

using LayerNorm = Spec<OpKind::layer_norm>;
using RmsNorm = Spec<OpKind::rms_norm>;
using GroupNorm = Spec<OpKind::group_norm>;
using L2Norm = Spec<OpKind::l2_norm>;
using ActivationOp = Spec<OpKind::activation>;
using Add = Spec<OpKind::add>;
using Qkv = Spec<OpKind::qkv>;
using Pointwise = Spec<OpKind::pointwise>;

}  // namespace fusejit
