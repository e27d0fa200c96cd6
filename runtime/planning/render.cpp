#include "runtime/planning/render.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "runtime/compiling/sources.hpp"
#include "runtime/support/errors.hpp"

namespace fusejit::detail {
namespace {

template <class Items, class Spell>
std::string joined(const Items& items, std::string_view separator, Spell spell) {
  std::string text;
  for (const auto& item : items) text += fmt::format("{}{}", text.empty() ? "" : separator, spell(item));
  return text;
}

// Every kernel gets these.
std::string common_members(const OpSpec& spec, int block) {
  const RoleSet roles = spec.tensors.among(kStepRoles);
  const auto type = [&](Role role) {
    return fmt::format("using {} = {};", name_of(role), type_name(dtype_of(spec, role)));
  };
  KernelSource source{.members = fmt::format("  struct Types {{ {} }};\n", joined(roles - kIndices, " ", type))};
  source.constant("kTensors", role_set(roles));
  source.constant("kBlock", block);
  source.flag("kPerHead", spec.per_head_params);
  return source.members;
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

std::string role_set(RoleSet roles) {
  return fmt::format("role_set({})",
                     joined(roles, ", ", [](Role role) { return fmt::format("Role::{}", name_of(role)); }));
}

void add_steps(KernelSource& source, const OpSpec& spec, const Pipeline& pipeline) {
  const auto stage = [&](const Stage& steps) {
    for (const Step& step : steps) source.includes += fmt::format("#include <fusejit/steps/{}.cuh>\n", step.file);
    return fmt::format("Stage<{}>", joined(steps, ", ", [](const Step& step) { return step.type; }));
  };
  source.members += pipeline.code;
  if (pipeline.numbers != 0) source.constant("kNumbers", pipeline.numbers);
  source.type("Held", name_of(pipeline.held));
  source.type("Steps", fmt::format("Pipeline<\n      {}>", joined(pipeline.stages, ",\n      ", stage)));
  source.flag("kGated", spec.gated);
  source.flag("kAlternating", spec.gate_layout == GateLayout::interleaved);
}

void add_rotation(KernelSource& source, const Rotation& rotation, int pack) {
  source.type("Rope", fmt::format("Rotary<Pairs::{}, {}, {}, {}, {}, {}, {}>", name_of(rotation.style), rotation.width,
                                  rotation.head, rotation.dims, rotation.offset, pack, rotation.full_tables));
  source.constant("kAngles", rotation.angles_in(pack));
}

Program render(const OpSpec& spec, Target target, const KernelSource& kernel) {
  Program program{.target = target, .entry = fmt::format("fusejit_{}", kernel.schedule), .fuse_multiply_add = false};
  program.converts_to_fp4 = spec.writes_fp4() && target.converts_to_fp4();
  program.summary =
      fmt::format("{} {} {}, {}", name_of(spec.kind), name_of(spec.dtype), kernel.schedule, kernel.variant);
  program.source = fmt::format(
      "#include <fusejit/ops/{}/{}.cuh>\n{}using namespace fusejit::kernels;\n"
      "struct Config : Defaults {{\n{}{}{}}};\n"
      "FUSEJIT_KERNEL({}, {}) {}(FUSEJIT_ARGUMENT {} args) {{ {}<Config>(args); }}\n",
      kernel.family, kernel.schedule, kernel.includes, common_members(spec, kernel.block), kernel.members,
      spec.epilogue ? epilogue_member(*spec.epilogue) : "", kernel.block, kernel.min_blocks, program.entry,
      kernel.arguments, kernel.schedule);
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
  std::vector<Program> programs;
  for (const KernelSource& kernel : plan_of(*spec, target, tuning.choice_for(*spec, target)).kernels) {
    programs.push_back(render(*spec, target, kernel));
  }
  return programs;
}

}  // namespace fusejit::detail
