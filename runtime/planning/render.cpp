#include "runtime/planning/render.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "runtime/compiling/sources.hpp"
#include "runtime/spec/shapes.hpp"
#include "runtime/support/errors.hpp"

namespace fusejit::detail {
namespace {

template <class Items, class Spell>
std::string joined(const Items& items, std::string_view separator, Spell spell) {
  std::string text;
  for (const auto& item : items) text += fmt::format("{}{}", text.empty() ? "" : separator, spell(item));
  return text;
}

std::string role_set(RoleSet roles) {
  return fmt::format("role_set({})",
                     joined(roles, ", ", [](Role role) { return fmt::format("Role::{}", name_of(role)); }));
}

std::string includes(const Pipeline& pipeline, Schedule schedule) {
  std::string text = fmt::format("#include <fusejit/ops/{}/{}.cuh>\n", schedule == Schedule::heads ? "qkv" : "rows",
                                 name_of(schedule));
  for (const Stage& stage : pipeline.stages) {
    for (const Step& step : stage) text += fmt::format("#include <fusejit/steps/{}.cuh>\n", step.file);
  }
  return text;
}

std::string config_types(const OpSpec& spec, const Pipeline& pipeline) {
  const auto tensor = [&](Role role) {
    return fmt::format("using {} = {};", name_of(role), name_of(dtype_of(spec, role)));
  };
  const auto stage = [](const Stage& steps) {
    return fmt::format("Stage<{}>", joined(steps, ", ", [](const Step& step) { return step.type; }));
  };
  const std::string types = fmt::format("  struct Types {{ {} }};\n", joined(spec.tensors - kIndices, " ", tensor));
  if (spec.kind == OpKind::qkv) {
    return types + fmt::format("  using Weight = {};\n  using Angle = {};\n  using Cached = {};\n",
                               name_of(dtype_of(spec, Role::weight)),
                               name_of(spec.rope ? dtype_of(spec, Role::cos) : spec.dtype),
                               name_of(dtype_of(spec, Role::k_cache)));
  }
  return types + fmt::format("  using Held = {};\n  using Steps = Pipeline<\n      {}>;\n", name_of(pipeline.held),
                             joined(pipeline.stages, ",\n      ", stage));
}

// The kernel of qkv always has one, in which nothing may turn.
std::string config_rope(const OpSpec& spec, const Plan& plan) {
  if (!spec.rope && spec.kind != OpKind::qkv) return {};
  const Rotation rotation = spec.rope ? rotation_of(spec) : Rotation{RopeStyle::half, plan.width, plan.width, 0, 0};
  return fmt::format("  using Rope = Rotary<Pairs::{}, {}, {}, {}, {}, {}>;\n  static constexpr auto kAngles = {};\n",
                     name_of(rotation.style), rotation.width, rotation.head, rotation.dims, rotation.offset, plan.pack,
                     rotation.angles_in(plan.pack));
}

std::string_view arguments_type(const OpSpec& spec) {
  if (spec.kind == OpKind::qkv) return "HeadArguments";
  return "Passed<Config>";
}

// Those that differ from Defaults.
std::string config_constants(const OpSpec& spec, const Plan& plan, const KernelPlan& kernel) {
  std::string text;
  const auto constant = [&](std::string_view name, const auto& value) {
    text += fmt::format("  static constexpr auto {} = {};\n", name, value);
  };
  const auto flag = [&](std::string_view name, bool set) {
    if (set) constant(name, true);
  };

  constant("kTensors", role_set(spec.tensors));
  if (spec.per_channel().any()) constant("kPerChannel", role_set(spec.per_channel()));
  flag("kGated", spec.gated);
  flag("kAlternating", spec.gate_layout == GateLayout::interleaved);
  flag("kPerHead", spec.per_head_params);
  flag("kReordered", plan.reordered);
  if (kernel.view != View::trailing) {
    constant("kView", fmt::format("View::{}", name_of(kernel.view)));
    constant("kGroupWidth", plan.group_width);
    flag("kStridedAxis", kernel.has_strided_axis());
    flag("kMayFold", kernel.has_strided_axis() ? plan.may_fold : kernel.folds_pixels);
  }
  if (kernel.schedule == Schedule::columns) constant("kRuns", kernels::runs_in_pack(kernel.pack, plan.group_width));
  if (kernel.schedule == Schedule::short_groups || kernel.schedule == Schedule::strips) constant("kRuns", plan.pack);
  if (kernel.rows.threads != 0) {
    constant("kWidth", kernel.rows.width);
    constant("kThreads", kernel.rows.threads);
  }
  if (kernel.schedule == Schedule::staged_rows) {
    constant("kStaged", true);
    flag("kInterleaved", kernel.interleaved);
    constant("kRounds", kernel.rows.rounds);
  }
  if (kernel.schedule == Schedule::heads) {
    constant("kRounds", kernel.rows.rounds);
    constant("kRoundsBeforeWeight", spec.round_before_weight);
  }
  constant("kBlock", kernel.block);
  constant("kPack", kernel.pack);
  constant("kPacks", kernel.packs);
  flag("kAligned", kernel.aligned);
  flag("kWhole", kernel.whole);
  flag("kResident", kernel.variant == Variant::resident);
  flag("kFewRows", kernel.variant == Variant::few_rows);
  flag("kSpread", kernel.spread);
  flag("kEager", kernel.eager);
  flag("kPackByPack", kernel.pack_by_pack);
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

Program render(const OpSpec& spec, const Plan& plan, const KernelPlan& kernel) {
  const std::string_view schedule = name_of(kernel.schedule);
  Program program{.target = plan.target, .entry = fmt::format("fusejit_{}", schedule), .fuse_multiply_add = false};
  program.converts_to_fp4 = spec.writes_fp4() && plan.target.converts_to_fp4();
  program.summary = fmt::format("{} {} {}, {}{}", name_of(spec.kind), name_of(spec.dtype), schedule,
                                describe(kernel.variant), kernel.folds_pixels ? ", folded" : "");
  program.source = fmt::format(
      "{}using namespace fusejit::kernels;\n"
      "struct Config : Defaults {{\n{}{}{}{}}};\n"
      "FUSEJIT_KERNEL({}, {}) {}(FUSEJIT_ARGUMENT {} args) {{ {}<Config>(args); }}\n",
      includes(plan.pipeline, kernel.schedule), config_types(spec, plan.pipeline), config_rope(spec, plan),
      config_constants(spec, plan, kernel), spec.epilogue ? epilogue_member(*spec.epilogue) : "", kernel.block,
      kernel.min_blocks, program.entry, arguments_type(spec), schedule);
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
  programs.reserve(plan.kernels.size());
  for (const KernelPlan& kernel : plan.kernels) programs.push_back(render(*spec, plan, kernel));
  return programs;
}

}  // namespace fusejit::detail
