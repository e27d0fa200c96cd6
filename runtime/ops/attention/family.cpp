// The op attention: a few queries of each sequence over its keys and values, in a paged or a static cache.
#include "runtime/ops/attention/stream_keys.hpp"
#include "runtime/support/errors.hpp"

namespace fusejit::detail::attention {
namespace {

constexpr std::int64_t kWidestHead = 256;
constexpr std::int64_t kMostKeyHeads = std::int64_t{1} << 16;
// The kernels count keys and rows in 31 bits, and step some way past the last.
constexpr std::int64_t kMostCounted = std::int64_t{1} << 30;

void check_dtypes(const OpSpec& spec) {
  refuse_f64(spec);
  if (const DType cached = dtype_of(spec, Role::k); cached != spec.dtype && !is_fp8_code(cached)) {
    refuse_key("cache_dtype", "is {}; it should be the op's dtype, {}, or else {}", name_of(cached),
               name_of(spec.dtype), names_where<DType>(is_fp8_code));
  }
  if (spec.mask_dtype && !spec.has(Role::mask)) refuse_key("mask_dtype", "needs the input mask");
  if (const DType mask = dtype_of(spec, Role::mask); mask != DType::bool_ && mask != spec.dtype && mask != DType::f32) {
    refuse_key("mask_dtype", "is {}; it should be bool, f32 or the op's dtype, {}", name_of(mask), name_of(spec.dtype));
  }
}

struct AttentionFamily final : Family {
  [[nodiscard]] Kind kind(OpKind /*attention*/) const override {
    using enum OpKey;
    using enum Role;
    return {.keys = {kv_heads, cache_dtype, softmax_scale, softcap, window, mask_dtype, param_dtype},
            .tensors = {x, y, k, v, k_scale, v_scale, lengths, block_table, mask, sinks, lse},
            .implied = {x, y, k, v}};
  }

  [[nodiscard]] bool normalizes(const OpSpec& /*spec*/) const override { return false; }

  void check(OpSpec& spec) const override {
    const Dims& shape = spec.shape;
    if (shape.rank() != 4) refuse_key("shape", "is {}; it should be [sequences, queries, heads, D]", to_string(shape));
    check_fixed_axes(spec);
    if (spec.width() == 0 || spec.width() % 2 != 0 || spec.width() > kWidestHead) {
      refuse_key("shape", "is {}; the last axis of attention should be even, from 2 to {}", to_string(shape),
                 kWidestHead);
    }
    if (spec.kv_heads < 1 || spec.kv_heads > kMostKeyHeads) {
      refuse_key("kv_heads", "is required, and should be from 1 to {}", kMostKeyHeads);
    }
    if (shape[kHeadAxis] != kDynamic && shape[kHeadAxis] % spec.kv_heads != 0) {
      refuse_key("kv_heads", "is {}; it should divide the {} heads of the queries", spec.kv_heads, shape[kHeadAxis]);
    }
    if (spec.window && *spec.window < 1) refuse_key("window", "is {}; it should be at least 1", *spec.window);
    if (spec.window && !spec.has(Role::lengths)) refuse_key("window", "needs the input lengths");
    check_dtypes(spec);
    within("in \"launch\"", [&] { return warps_of(spec, pinned_choice(spec)); });
  }

  [[nodiscard]] std::string obstacle(const OpSpec& spec, Role role) const override {
    const bool is_scale = role == Role::k_scale || role == Role::v_scale;
    return is_scale && !is_code(dtype_of(spec, Role::k)) ? "needs an fp8 cache_dtype" : "";
  }

  [[nodiscard]] ChannelAxes channel_axes(const OpSpec& spec) const override {
    return {spec.shape.rank() - 1, spec.shape.rank(), /*trailing=*/true, /*fixed=*/true};
  }

  [[nodiscard]] DType dtype_of(const OpSpec& spec, Role role) const override {
    if (role == Role::k || role == Role::v) return spec.cache_dtype.value_or(spec.dtype);
    return role == Role::mask ? spec.mask_dtype.value_or(DType::bool_) : Family::dtype_of(spec, role);
  }

  [[nodiscard]] TensorRule rule_of(const OpSpec& spec, Role role) const override {
    const SizeRule sequences{0, 1};
    const SizeRule queries{1, 2};
    const SizeRule heads{kHeadAxis, kHeadAxis + 1};
    const SizeRule any = fixed_size(kDynamic);
    const DType dtype = dtype_of(spec, role);
    if (role == Role::lengths) return {role, dtype, {sequences}, Fit::indices, Dims::kMaxRank};
    if (role == Role::block_table) return {role, dtype, {sequences, any}, Fit::exact, Dims::kMaxRank};
    if (role == Role::mask) return {role, dtype, {sequences, heads, queries, any}, Fit::any_broadcast, Dims::kMaxRank};
    if (role == Role::sinks) return {role, dtype, {heads}, Fit::flattened};
    if (role == Role::lse) return {role, dtype, {sequences, queries, heads}};
    if (role != Role::k && role != Role::v) return Family::rule_of(spec, role);
    const ShapeRule pages{spec.has(Role::block_table) ? any : sequences, any, fixed_size(spec.kv_heads),
                          fixed_size(spec.width())};
    return {role,
            dtype,
            pages,
            Fit::exact,
            /*strided_axes=*/3,
            {},
            role == Role::v ? std::optional(Role::k) : std::nullopt};
  }

  void check_shapes(const OpSpec& spec, const OperandList& operands) const override {
    const Dims& x_shape = operands[Role::x].shape;
    if (x_shape[kHeadAxis] % spec.kv_heads != 0) {
      refuse_argument("x", "has shape {}; its heads should be a multiple of the {} of k", to_string(x_shape),
                      spec.kv_heads);
    }
    if (product(x_shape, 0, 3) > kMostCounted) {
      refuse_argument("x", "has shape {}, which makes over 2^30 heads; launch it in parts", to_string(x_shape));
    }
    const std::int64_t keys = keys_of(spec, operands);
    if (keys > kMostCounted) {
      refuse_argument(spec.has(Role::block_table) ? "block_table" : "k", "gives a sequence {} keys; the limit is 2^30",
                      keys);
    }
    if (!spec.has(Role::mask)) return;
    if (const Dims& shape = operands[Role::mask].shape; shape[3] != keys && shape[3] != 1) {
      refuse_argument("mask", "has shape {}; its last axis should be 1, or the {} keys that a sequence has room for",
                      to_string(shape), keys);
    }
  }

  void infer_keys(OpSpec& spec, Role role, std::optional<DType> dtype, const Dims& shape) const override {
    Family::infer_keys(spec, role, dtype, shape);
    if (role == Role::mask && !spec.mask_dtype && (dtype == spec.dtype || dtype == DType::f32)) spec.mask_dtype = dtype;
    if (role != Role::k) return;
    if (!spec.cache_dtype && dtype && is_fp8_code(*dtype)) spec.cache_dtype = dtype;
    if (shape.rank() != 4) throw ArgumentError("k should be a tensor of shape [blocks, page, kv_heads, D]");
    if (spec.kv_heads == 0) spec.kv_heads = shape[kHeadAxis];
  }

  [[nodiscard]] OpSpec simplest(OpSpec spec) const override {
    spec.shape = {kDynamic, kDynamic, kDynamic, spec.width()};
    spec.kv_heads = 1;
    if (spec.window) spec.window = 1;
    if (spec.cache_dtype == spec.dtype) spec.cache_dtype.reset();
    if (spec.mask_dtype == DType::bool_) spec.mask_dtype.reset();
    return spec;
  }

  [[nodiscard]] OpPlan plan(const OpSpec& spec, Target target, const Choice& choice) const override {
    return plan_keys(spec, target, choice);
  }
} constexpr kFamily;

}  // namespace

constinit const Family& family = kFamily;

}  // namespace fusejit::detail::attention
