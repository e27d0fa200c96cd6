#include "tests/kernels/cases.hpp"

#include <algorithm>
#include <functional>

#include "runtime/spec/config.hpp"
#include "runtime/spec/quant.hpp"
#include "tests/kernels/ops/drawing.hpp"
#include "tools/trials/trials.hpp"

namespace fusejit::tests {
namespace {

using detail::Role;

Quant draw_quant(Dice& dice, bool has_static_scale) {
  Quant quant{.mode = dice.any<QuantMode>()};
  const auto suits_mode = [&](auto value) { return detail::mode_takes(quant.mode, value); };
  quant.dtype = dice.any<DType>(suits_mode);
  quant.scale_layout = dice.any<ScaleLayout>(suits_mode);
  if (detail::quant_key_applies("scale_rounding", quant)) quant.scale_rounding = dice.any<ScaleRounding>();
  if (detail::is_integer(quant.dtype)) quant.round = dice.any<Rounding>();
  if (detail::quant_key_applies("min", quant)) {
    if (!has_static_scale) quant.multiplier = 37.137;
    if (dice.one_in(2)) quant.min = -96;
    if (dice.one_in(2)) quant.max = 112;
  } else if (detail::quant_key_applies("group_size", quant)) {
    quant.group_size = dice.pick({32, 64, 128});
    quant.power_of_two = quant.scale_layout == ScaleLayout::packed_ue8m0 || dice.one_in(3);
  }
  return quant;
}

Rope with_full_tables(Rope rope) {
  rope.full_tables = true;
  return rope;
}

// What a later step or a rounding sees of them is exact, so the reference can follow the kernel's bits.
void draw_expressions(Dice& dice, OpSpec& spec) {
  if (!detail::key_applies("before", spec.kind)) return;
  const auto operand = [&](DType dtype) {
    const std::size_t count = spec.operand_dtypes.size();
    spec.tensors.add(static_cast<Role>(detail::index_of(Role::in1) + count));
    spec.operand_dtypes.push_back(dtype);
    spec.operand_kinds.push_back(dice.one_in(3) ? OperandKind::full : dice.any<OperandKind>());
    return "in" + std::to_string(count + 1);
  };
  const std::string own(detail::name_of(spec.dtype));
  if (!dice.one_in(3)) {
    const std::string other = operand(dice.pick({spec.dtype, spec.dtype, DType::f32, DType::bool_, DType::int32}));
    const std::string sum = "add(x, mul(" + other + ", 0.25))";
    spec.before =
        dice.one_in(2) ? own + "(" + sum + ")" : "where(lt(" + operand(spec.dtype) + ", 1), " + sum + ", -0.5)";
    spec.tensors.add(Role::residual_out, spec.before_gives_h() && dice.one_in(2));
  }
  if (!spec.before.empty() && dice.one_in(3)) return;
  const std::string v = spec.gated ? "mul(v, 0.75)" : "mul(v, minimum(abs(" + operand(spec.dtype) + "), 1.25))";
  spec.after = v;
  if (dice.one_in(2)) return;
  spec.quant.reset();
  spec.y_dtype.reset();
  spec.tensors = spec.tensors - detail::RoleSet{Role::scale, Role::static_scale, Role::amax_limit, Role::y_unquantized};
  spec.after = "w = " + v + "; scale = maximum(div(amax(w), 127), 1e-6); " +
               dice.pick<std::string>({"w", "int8(div(w, scale))", "fp8_e4m3(div(w, scale))"});
}

bool is_valid(const OpSpec& spec) {
  try {
    validated(spec);
    return true;
  } catch (const ConfigError&) {
    return false;
  }
}

}  // namespace

FUSEJIT_DEFINE_BY_FAMILY(Drawing, drawing_of, drawing)

void draw_rope(Dice& dice, OpSpec& spec, bool may_have_heads) {
  const auto step = dice.pick({1, 2, 4, 8, 16, 16});
  const auto head = static_cast<int>(2 * step * dice.between(1, dice.pick({2, 4, 8, 40})));
  Rope rope{.style = dice.any<RopeStyle>()};
  if (dice.one_in(2)) rope.dims = 2 * step * dice.between(1, head / step / 2);
  if (rope.dims && dice.one_in(2)) rope.offset = static_cast<int>(step * dice.between(0, (head - *rope.dims) / step));
  if (dice.one_in(2)) rope.table_dtype = DType::f32;
  if (may_have_heads && dice.one_in(2)) rope.head_dim = head;
  spec.shape.push_back(head * (rope.head_dim ? dice.between(1, dice.pick({3, 40, 60000 / head})) : 1));
  spec.rope = rope;
  spec.tensors = detail::kAngles;
}

// Starts from a plain op, and keeps each drawn option that leaves it valid.
OpSpec random_spec(int seed) {
  Dice dice(seed);
  const std::vector<OpKind> kinds = detail::values_of<OpKind>();
  OpSpec spec{.name = "random." + std::to_string(seed),
              .kind = kinds[seed % kinds.size()],
              .dtype = dice.any<DType>(detail::is_real)};
  drawing_of(spec.kind)(dice, spec);

  const auto maybe = [&](int odds, const auto& change) {
    OpSpec changed = spec;
    change(changed);
    if (dice.one_in(odds) && is_valid(changed)) spec = changed;
  };
  maybe(2, [&](OpSpec& s) { s.gated = true; });
  for (int attempt = 0; attempt < 2; ++attempt) {
    maybe(2, [&](OpSpec& s) {
      s.tensors = spec.tensors - detail::RoleSet{Role::static_scale};
      if (dice.one_in(6)) s.tensors.add(Role::static_scale);
      s.quant = draw_quant(dice, s.has(Role::static_scale));
    });
  }
  const Role destination = spec.shape.rank() == 4 && dice.one_in(2) ? Role::places : Role::slots;
  for (const Role cache : detail::kCaches) {
    maybe(1, [&](OpSpec& s) {
      s.tensors = s.tensors | (dice.one_in(4) ? detail::RoleSet{} : detail::RoleSet{cache, destination});
    });
  }
  maybe(2, [&](OpSpec& s) { s.cache_dtype = dice.any<DType>(detail::is_fp8_code); });
  for (const Role role : detail::values_of<Role>()) {
    maybe(detail::kModulations.has(role) ? 5 : (role == Role::gate ? 3 : 2), [&](OpSpec& s) { s.tensors.add(role); });
  }
  maybe(2, [&](OpSpec& s) { s.activation = dice.any<Activation>(); });
  maybe(3, [&](OpSpec& s) { s.param_dtype = dice.any<DType>(detail::is_real); });
  maybe(4, [&](OpSpec& s) { s.y_dtype = dice.any<DType>(detail::is_real); });
  maybe(1, [&](OpSpec& s) { s.gate_layout = dice.any<GateLayout>(); });
  maybe(2, [&](OpSpec& s) { s.gate_before_norm = true; });
  maybe(3, [&](OpSpec& s) { s.gate_limit = 1.25; });
  maybe(3, [&](OpSpec& s) { s.up_offset = 1; });
  maybe(3, [&](OpSpec& s) { s.per_head_params = true; });
  maybe(4, [&](OpSpec& s) { s.residual_dtype = DType::f32; });
  maybe(3, [&](OpSpec& s) { s.residual_alpha = 1.375; });
  maybe(4, [&](OpSpec& s) { s.weight_offset = 1; });
  maybe(3, [&](OpSpec& s) { s.eps = 1e-3; });
  maybe(1, [&](OpSpec& s) { s.eps_mode = dice.any<EpsMode>(); });
  maybe(5, [&](OpSpec& s) { s.round_before_weight = true; });
  maybe(5, [&](OpSpec& s) { s.round_stats = true; });
  maybe(6, [&](OpSpec& s) { s.epilogue = Epilogue{"v > 0 ? v : slope * v", {{"slope", 0.25}}}; });
  maybe(8, [&](OpSpec& s) { s.launch.pack_size = dice.pick({1, 2, 4, 8, 16}); });
  maybe(8, [&](OpSpec& s) { s.launch.block_size = dice.pick({32, 96, 256, 1024}); });
  maybe(6, [&](OpSpec& s) { s.pdl = false; });
  maybe(3, [&](OpSpec& s) { s.input_bias_dtype = DType::f32; });
  maybe(2, [&](OpSpec& s) { s.expert_weights_dtype = DType::f32; });
  maybe(3, [&](OpSpec& s) { s.rope = s.rope ? std::optional(with_full_tables(*s.rope)) : std::nullopt; });
  maybe(2, [&](OpSpec& s) { draw_expressions(dice, s); });
  return validated(spec);
}

std::filesystem::path source_path(const char* relative) { return std::filesystem::path(FUSEJIT_SOURCE_DIR) / relative; }

std::vector<OpSpec> specs_in(const std::filesystem::path& config) {
  std::vector<OpSpec> specs;
  for (const detail::Entry& entry : detail::read_config(config).entries) specs.push_back(std::get<OpSpec>(entry));
  return specs;
}

const std::vector<OpSpec>& named_specs() {
  static const std::vector<OpSpec> specs = [] {
    std::vector<OpSpec> all = specs_in(source_path("tests/kernels/cases.json"));
    all.insert(all.end(), tools::sample_specs().begin(), tools::sample_specs().end());
    return all;
  }();
  return specs;
}

const OpSpec& named_spec(std::string_view name) {
  return named_specs().at(std::ranges::find(named_specs(), name, &OpSpec::name) - named_specs().begin());
}

std::vector<OpSpec> random_specs(int count) {
  std::vector<OpSpec> specs(count);
  for (int seed = 0; seed < count; ++seed) specs[seed] = random_spec(seed);
  return specs;
}

std::vector<OpSpec> activation_specs() {
  std::vector<OpSpec> specs;
  for (const Activation activation : detail::values_of<Activation>()) {
    if (activation == Activation::none) continue;
    // With one element in a pack, an op has only one kernel.
    specs.push_back(validated(OpSpec{.name = std::string(detail::name_of(activation)),
                                     .kind = OpKind::activation,
                                     .shape = {kDynamic},
                                     .activation = activation,
                                     .launch = {.pack_size = 1}}));
  }
  return specs;
}

std::vector<OpSpec> emulated_specs() {
  std::vector<OpSpec> specs = named_specs();
  for (const auto& more :
       {random_specs(kEmulatedRandomSpecs), activation_specs(), specs_in(source_path("examples/gpt2/deploy.json"))}) {
    specs.insert(specs.end(), more.begin(), more.end());
  }
  return specs;
}

}  // namespace fusejit::tests
