// The op qkv: a norm and a rotation for each head of the queries and keys, and the write into the caches.
#include "runtime/ops/qkv/heads.hpp"
#include "runtime/support/errors.hpp"

namespace fusejit::detail::qkv {
namespace {

constexpr std::int64_t kMaxHeads = std::int64_t{1} << 16;

struct QkvFamily final : Family {
  [[nodiscard]] Kind kind(OpKind /*qkv*/) const override {
    using enum OpKey;
    using enum Role;
    return {
        .keys = {eps, param_dtype, weight_offset, round_before_weight, per_head_params, rope, kv_heads, cache_dtype},
        .tensors = {x, y, weight, cos, sin, positions, k, v, k_weight, slots, places, k_scale, v_scale, k_out, k_cache,
                    v_cache},
        .implied = {x, y, k, v},
        .least_rank = 3};
  }

  [[nodiscard]] bool normalizes(const OpSpec& spec) const override { return has_norm_weights(spec); }
  [[nodiscard]] bool has_norm_weights(const OpSpec& spec) const override {
    return spec.has(Role::weight) || spec.has(Role::k_weight);
  }

  void check(OpSpec& spec) const override {
    check_fixed_axes(spec);
    if (spec.width() == 0 || spec.width() % 2 != 0) {
      refuse_key("shape", "is {}; the last axis of qkv should be even, and not 0", to_string(spec.shape));
    }
    if (spec.kv_heads < 1 || spec.kv_heads > kMaxHeads) {
      refuse_key("kv_heads", "is required, and should be from 1 to {}", kMaxHeads);
    }
    if (!normalizes(spec) && (spec.eps || spec.round_before_weight)) {
      refuse_key(spec.eps ? "eps" : "round_before_weight", "needs the input weight or k_weight");
    }
    if (spec.rope && spec.rope->head_dim.value_or(spec.width()) != spec.width()) {
      within("in \"rope\"",
             [&] { refuse_key("head_dim", "is {}; the last axis of qkv is one head", *spec.rope->head_dim); });
    }
    if (spec.cache_dtype && !spec.tensors.among(kCaches).any()) {
      refuse_key("cache_dtype", "needs the output k_cache or v_cache");
    }
    if (const DType cached = dtype_of(spec, Role::k_cache); cached != spec.dtype && !is_fp8_code(cached)) {
      refuse_key("cache_dtype", "is {}; it should be the op's dtype, {}, or else {}", name_of(cached),
                 name_of(spec.dtype), names_where<DType>(is_fp8_code));
    }
    spec.tensors.add(Role::k_out, !spec.has(Role::k_cache));
  }

  [[nodiscard]] std::string obstacle(const OpSpec& spec, Role role) const override {
    if (kDestinations.has(role) && !spec.tensors.among(kCaches).any()) return "needs the output k_cache or v_cache";
    if (kCaches.has(role) && !spec.tensors.among(kDestinations).any()) return "needs the input slots or places";
    if (role == Role::places && spec.has(Role::slots)) return "cannot go with slots; give one of the two";
    if (role == Role::places && spec.shape.rank() != 4) return "needs x of shape [sequences, tokens, heads, D]";
    if (role == Role::v && !spec.has(Role::v_cache)) return "needs the output v_cache";
    if (role != Role::k_scale && role != Role::v_scale) return Family::obstacle(spec, role);
    const Role cache = role == Role::k_scale ? Role::k_cache : Role::v_cache;
    if (spec.has(cache) && is_code(dtype_of(spec, cache))) return "";
    return fmt::format("needs the output {} and an fp8 cache_dtype", name_of(cache));
  }

  [[nodiscard]] ChannelAxes channel_axes(const OpSpec& spec) const override {
    return {spec.shape.rank() - 1, spec.shape.rank(), /*trailing=*/true, /*fixed=*/true};
  }

  // x is [tokens..., heads, D]. A token's heads share their angles, their position and their slot.
  [[nodiscard]] TensorRule rule_of(const OpSpec& spec, Role role) const override {
    const int head_axis = spec.shape.rank() - 2;
    const SizeRule key_heads = fixed_size(spec.kv_heads);
    if (kDestinations.has(role)) return {role, DType::int64, axes_of_x(0, head_axis), Fit::indices, Dims::kMaxRank};
    TensorRule rule = Family::rule_of(spec, role);
    if (RoleSet{Role::k, Role::v, Role::k_out}.has(role)) rule.shape[head_axis] = key_heads;
    if (role == Role::k_out) rule.shaped_as = Role::k;
    if (role == Role::k_weight && spec.per_head_params) rule.shape.front() = key_heads;
    if (role == Role::positions) rule.shape = axes_of_x(0, head_axis);
    if (kAngles.has(role) && !spec.has(Role::positions)) rule.shape[head_axis] = fixed_size(1);
    if (!kCaches.has(role)) return rule;
    const SizeRule blocks = spec.has(Role::places) ? SizeRule{0, 1} : fixed_size(kDynamic);
    const ShapeRule pages{blocks, fixed_size(kDynamic), key_heads, rule.shape.back()};
    TensorRule cache{role, spec.cache_dtype.value_or(spec.dtype), pages, Fit::exact, /*strided_axes=*/3};
    if (role == Role::v_cache && spec.has(Role::k_cache)) cache.shaped_as = Role::k_cache;
    return cache;
  }

  void infer_keys(OpSpec& spec, Role role, std::optional<DType> dtype, const Dims& shape) const override {
    Family::infer_keys(spec, role, dtype, shape);
    if (kCaches.has(role) && !spec.cache_dtype && dtype && is_fp8_code(*dtype)) spec.cache_dtype = dtype;
    if (role != Role::k || spec.kv_heads != 0) return;
    if (shape.rank() < 3) throw ArgumentError("k should be a tensor of shape [tokens..., kv_heads, D]");
    spec.kv_heads = shape[shape.rank() - 2];
  }

  [[nodiscard]] OpSpec simplest(OpSpec spec) const override {
    spec.shape = spec.has(Role::places) ? Dims{kDynamic, kDynamic, kDynamic, spec.width()}
                                        : Dims{kDynamic, kDynamic, spec.width()};
    spec.kv_heads = 1;
    if (spec.cache_dtype == spec.dtype) spec.cache_dtype.reset();
    return spec;
  }

  [[nodiscard]] OpPlan plan(const OpSpec& spec, Target target, const Choice& choice) const override {
    return plan_heads(spec, target, choice);
  }
} constexpr kFamily;

}  // namespace

constinit const Family& family = kFamily;

}  // namespace fusejit::detail::qkv
