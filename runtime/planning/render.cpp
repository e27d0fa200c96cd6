#include "runtime/planning/render.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "runtime/compiling/sources.hpp"
#include "runtime/spec/shapes.hpp"
#include "runtime/support/errors.hpp"

namespace fusejit::detail {
namespace {

std::string_view norm_name(const OpSpec& spec) {
  if (spec.subtracts_mean()) return "layer";
  if (spec.kind == OpKind::rms_norm) return "rms";
  return spec.eps_mode == EpsMode::clamp ? "l2_clamp" : "l2";
}

// The members of Config that differ from Defaults.
std::string config_members(const OpSpec& spec, const Plan& plan, Use use) {
  const Variant variant = plan.variant(use).value();
  std::string text;
  const auto type = [&](std::string_view name, DType dtype) {
    text += fmt::format("  using {} = {};\n", name, name_of(dtype));
  };
  const auto constant = [&](std::string_view name, const auto& value) {
    text += fmt::format("  static constexpr auto {} = {};\n", name, value);
  };
  const auto flag = [&](std::string_view name, bool set) {
    if (set) constant(name, true);
  };

  type("X", spec.dtype);
  type("Y", dtype_of(spec, Role::y));
  type("Param", spec.has(Role::weight) || spec.has(Role::bias) ? dtype_of(spec, Role::weight) : spec.dtype);
  type("Residual", spec.has(Role::residual) ? dtype_of(spec, Role::residual) : spec.dtype);
  type("Held", plan.held);
  std::vector<std::string> roles;
  for (const Role role : spec.tensors) roles.push_back(fmt::format("Role::{}", name_of(role)));
  constant("kTensors", fmt::format("role_set({})", fmt::join(roles, ", ")));
  if (spec.normalizes()) constant("kNorm", fmt::format("Norm::{}", norm_name(spec)));
  if (spec.activation != Activation::none) {
    constant("kActivation", fmt::format("Activation::{}", name_of(spec.activation)));
  }
  flag("kGated", spec.gated);
  flag("kResidualPerChannel", spec.residual_broadcast != ResidualBroadcast::none);
  flag("kRoundBeforeWeight", spec.round_before_weight);
  flag("kRoundStats", spec.round_stats);
  if (spec.quant) {
    constant("kQuant", fmt::format("Quant::{}", spec.quantizes_dynamically() ? name_of(spec.quant->mode) : "fixed"));
    if (spec.quant->group_size != 0) constant("kQuantGroup", spec.quant->group_size);
    flag("kRoundAway", spec.quant->round == Rounding::away);
    flag("kPowerOfTwoScale", spec.quant->power_of_two);
  }

  if (plan.view_of(use) != View::trailing) {
    constant("kView", fmt::format("View::{}", to_string(plan.view_of(use))));
    constant("kGroupWidth", plan.group_width);
    flag("kMayFold", plan.may_fold);
  }
  const Schedule schedule = plan.schedule_of(use);
  if (schedule == Schedule::row || schedule == Schedule::staged_rows) {
    constant("kWidth", plan.width);
    constant("kThreads", plan.row_threads);
  }
  if (schedule == Schedule::staged_rows) {
    constant("kStaged", true);
    flag("kInterleaved", use == Use::small_samples);
    constant("kRounds", plan.rounds);
  }
  constant("kBlock", variant.block);
  constant("kPack", plan.pack);
  constant("kPacks", variant.packs);
  flag("kAligned", variant.aligned);
  flag("kWhole", variant.whole);
  flag("kResident", variant.resident);
  flag("kEager", variant.eager);
  return text;
}

// The expression gets a file name and line numbers of its own, for NVRTC's messages.
std::string epilogue_member(const Epilogue& epilogue) {
  std::string text =
      "  template <class fusejit_real>\n"
      "  FUSEJIT_DEVICE static fusejit_real epilogue(const fusejit_real v, const fusejit_real* fusejit_scalars) {\n";
  int index = 0;
  for (const auto& [name, value] : epilogue.scalars) {
    text += fmt::format("    const fusejit_real {} = fusejit_scalars[{}];\n", name, index++);
  }
  return text +
         fmt::format("    return (\n#line 1 \"epilogue\"\n{}\n    );\n  }}\n", normalize_text(epilogue.expression));
}

}  // namespace

Program render(const OpSpec& spec, const Plan& plan, Use use) {
  const Variant variant = plan.variant(use).value();
  const std::string_view schedule = to_string(plan.schedule_of(use));
  Program program{.target = plan.target, .entry = fmt::format("fusejit_{}", schedule), .fuse_multiply_add = false};
  program.summary = fmt::format("{} {} {}, {}", name_of(spec.kind), name_of(spec.dtype), schedule, to_string(use));
  program.source = fmt::format(
      "#include <fusejit/schedules/{0}.cuh>\n"
      "using namespace fusejit::kernels;\n"
      "struct Config : Defaults {{\n{1}{2}}};\n"
      "FUSEJIT_KERNEL({3}, {4}) {5}(FUSEJIT_ARGUMENT Arguments args) {{ {0}<Config>(args); }}\n",
      schedule, config_members(spec, plan, use), spec.epilogue ? epilogue_member(*spec.epilogue) : "", variant.block,
      variant.min_blocks, program.entry);
  program.headers = built_in_headers(program.source);
  return program;
}

Program render(const KernelRequest& request, Target target) {
  const KernelTemplate& kernel_template = request.kernel_template;
  std::vector<std::string> arguments;
  for (const std::string& name : kernel_template.parameters) {
    const TemplateArgument& argument = request.spec.parameters.at(name);
    const auto* dtype = std::get_if<DType>(&argument);
    arguments.push_back(dtype != nullptr ? fmt::format("fusejit::{}", name_of(*dtype))
                                         : std::to_string(std::get<std::int64_t>(argument)));
  }

  Program program{.target = target, .entry = kernel_template.kernel, .entry_is_expression = true};
  if (!arguments.empty()) program.entry += fmt::format("<{}>", fmt::join(arguments, ", "));
  program.summary = program.entry;
  program.headers =
      within("template " + in_quotes(kernel_template.name), [&] { return user_headers(kernel_template); });
  program.source = fmt::format("#include <fusejit/device.cuh>\n#include \"{}\"\n// {}\n", program.headers.front().name,
                               program.entry);
  for (SourceFile& header : built_in_headers(program.source)) program.headers.push_back(std::move(header));
  return program;
}

std::vector<Program> render_all(const Entry& entry, Target target, const Tuning& tuning) {
  const auto* spec = std::get_if<OpSpec>(&entry);
  if (spec == nullptr) return {render(std::get<KernelRequest>(entry), target)};
  const Plan plan = make_plan(*spec, target, tuning);
  std::vector<Program> programs;
  for (const Use use : kUses) {
    if (plan.variant(use)) programs.push_back(render(*spec, plan, use));
  }
  return programs;
}

}  // namespace fusejit::detail
