// The op sample: a token from each row of logits, after a temperature, top-k, top-p and min-p.
#include "runtime/ops/sample/pick_tokens.hpp"
#include "runtime/support/errors.hpp"

namespace fusejit::detail::sample {
namespace {

constexpr std::string_view kWidthRule = "a row should have from 1 to 2^30 logits";

bool is_valid_width(std::int64_t width) { return width >= 1 && width <= kMaxWidth; }

void check_setting(const OpSpec& spec, std::string_view key, bool is_set, Role by_row) {
  if (is_set && !spec.has(Role::uniform)) refuse_key(key, "needs the input uniform, without which the op is an argmax");
  if (is_set && spec.has(by_row)) refuse_key(key, "cannot be combined with the input {}", name_of(by_row));
}

struct SampleFamily final : Family {
  [[nodiscard]] Kind kind(OpKind /*sample*/) const override {
    using enum OpKey;
    return {.keys = {temperature, top_k, top_p, min_p},
            .tensors = kRowSettings | RoleSet{Role::x, Role::y, Role::uniform},
            .implied = {Role::x, Role::y},
            .least_rank = 2};
  }

  [[nodiscard]] bool normalizes(const OpSpec& /*spec*/) const override { return false; }

  void check(OpSpec& spec) const override {
    refuse_f64(spec);
    if (spec.width() != kDynamic && !is_valid_width(spec.width())) {
      refuse_key("shape", "is {}; {}", to_string(spec.shape), kWidthRule);
    }
    const bool says_argmax = spec.temperature == 0 && !spec.has(Role::uniform);
    check_setting(spec, "temperature", spec.temperature && !says_argmax, Role::row_temperature);
    check_setting(spec, "top_k", spec.top_k != 0, Role::row_top_k);
    check_setting(spec, "top_p", spec.top_p != 1, Role::row_top_p);
    check_setting(spec, "min_p", spec.min_p != 0, Role::row_min_p);
    within("in \"launch\"", [&] { return threads_of(spec, pinned_choice(spec)); });
  }

  [[nodiscard]] std::string obstacle(const OpSpec& spec, Role role) const override {
    return kRowSettings.has(role) && !spec.has(Role::uniform) ? "needs the input uniform" : "";
  }

  [[nodiscard]] ChannelAxes channel_axes(const OpSpec& spec) const override {
    return {spec.shape.rank() - 1, spec.shape.rank(), /*trailing=*/true, /*fixed=*/false};
  }

  [[nodiscard]] DType dtype_of(const OpSpec& spec, Role role) const override {
    return role == Role::y ? DType::int64 : Family::dtype_of(spec, role);
  }

  [[nodiscard]] TensorRule rule_of(const OpSpec& spec, Role role) const override {
    if (role == Role::x) return Family::rule_of(spec, role);
    const Fit fit = role == Role::y ? Fit::exact : (role == Role::uniform ? Fit::indices : Fit::broadcast_indices);
    return {role, dtype_of(spec, role), axes_of_x(0, spec.shape.rank() - 1), fit, Dims::kMaxRank};
  }

  void check_shapes(const OpSpec& /*spec*/, const OperandList& operands) const override {
    const Dims& shape = operands[Role::x].shape;
    if (!is_valid_width(shape[shape.rank() - 1])) {
      refuse_argument("x", "has shape {}; {}", to_string(shape), kWidthRule);
    }
  }

  [[nodiscard]] std::optional<Role> replaced_input(Role /*output*/) const override { return std::nullopt; }

  [[nodiscard]] OpSpec simplest(OpSpec spec) const override {
    spec.shape = {kDynamic, kDynamic};
    spec.tensors = spec.tensors - kRowSettings;
    return spec;
  }

  [[nodiscard]] OpPlan plan(const OpSpec& spec, Target target, const Choice& choice) const override {
    return plan_tokens(spec, target, choice);
  }
} constexpr kFamily;

}  // namespace

constinit const Family& family = kFamily;

}  // namespace fusejit::detail::sample
