#include "runtime/compiling/compiler.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <fusejit/error.hpp>
#include <memory>

#include "runtime/compiling/exit_gate.hpp"
#include "runtime/compiling/nvrtc_library.hpp"

namespace fusejit::detail {
namespace {

constexpr std::size_t kLongestLog = 8000;
// NVRTC looks on disk for a header that it was not given, starting from this name's folder.
constexpr const char* kSourceName = "fusejit_kernel.cu";

// With f, a kernel runs on the same GPUs as without a suffix. With a, it runs on that architecture alone.
std::string architecture_of(const Program& program, const NvrtcLibrary& nvrtc) {
  if (!program.converts_to_fp4) return program.target.name();
  return program.target.name() + (nvrtc.at_least(12, 9) ? "f" : "a");
}

std::vector<std::string> all_options(const Program& program, const NvrtcLibrary& nvrtc) {
  std::vector<std::string> options = code_options(program);
  options.insert(options.end(), {"--gpu-architecture=" + architecture_of(program, nvrtc), "--ptxas-options=--verbose",
                                 "--no-source-include", "--modify-stack-limit=false"});
  // An option that a version does not know fails the compile.
  if (nvrtc.at_least(12, 4)) options.emplace_back("--minimal");
  // NVRTC's own cache initializes the driver, after which a forked child cannot use the GPU.
  if (nvrtc.at_least(12, 9)) options.emplace_back("--no-cache");
  return options;
}

// The number that ends just before `at`, or 0.
int number_before(std::string_view text, std::size_t at) {
  if (at == std::string_view::npos || at == 0) return 0;
  int number = 0;
  std::from_chars(text.data() + text.find_last_not_of("0123456789", at - 1) + 1, text.data() + at, number);
  return number;
}

// From the kernel's PTX declaration, whose parameters read `.param .u64 name` or `.param .align 8 .b8 name[24]`.
std::vector<std::size_t> parameter_bytes(std::string_view ptx, const std::string& symbol) {
  const std::size_t start = ptx.find(".entry " + symbol + "(");
  if (start == std::string_view::npos) throw CompileError(fmt::format("{} is not a __global__ function", symbol));
  const std::string_view list = ptx.substr(start, ptx.find(')', start) - start);
  std::vector<std::size_t> sizes;
  for (std::size_t at = list.find(".param"); at != std::string_view::npos; at = list.find(".param", at + 1)) {
    const std::string_view parameter = list.substr(at, list.find(',', at) - at);
    const std::size_t bracket = parameter.find(']');
    sizes.push_back(bracket != std::string_view::npos
                        ? number_before(parameter, bracket)
                        : number_before(parameter, parameter.find(' ', parameter.find_first_of("0123456789"))) / 8);
  }
  return sizes;
}

Binary compile_once(const Program& program, bool all_registers) {
  const NvrtcLibrary& nvrtc = nvrtc_library();
  const auto check = [&](nvrtcResult result) {
    if (result != NVRTC_SUCCESS) throw CompileError(fmt::format("NVRTC failed: {}", nvrtc.GetErrorString(result)));
  };

  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const SourceFile& header : program.headers) {
    names.push_back(header.name.c_str());
    texts.push_back(header.contents->text.c_str());
  }
  nvrtcProgram handle = nullptr;
  check(nvrtc.CreateProgram(&handle, program.source.c_str(), kSourceName, static_cast<int>(names.size()), texts.data(),
                            names.data()));
  const std::unique_ptr<nvrtcProgram, decltype(nvrtc.DestroyProgram)> owner(&handle, nvrtc.DestroyProgram);
  const auto fetch = [&](auto get_size, auto get) {
    std::size_t size = 0;
    check(get_size(handle, &size));
    std::string bytes(size, '\0');
    check(get(handle, bytes.data()));
    return bytes;
  };
  if (program.entry_is_expression) check(nvrtc.AddNameExpression(handle, program.entry.c_str()));

  std::vector<std::string> options = all_options(program, nvrtc);
  if (all_registers) options.emplace_back("-DFUSEJIT_ALL_REGISTERS");
  std::vector<const char*> option_texts(options.size());
  std::ranges::transform(options, option_texts.begin(), &std::string::c_str);
  const nvrtcResult result = nvrtc.CompileProgram(handle, static_cast<int>(options.size()), option_texts.data());
  std::string log = fetch(nvrtc.GetProgramLogSize, nvrtc.GetProgramLog);
  if (result != NVRTC_SUCCESS) {
    log.resize(std::min(log.find_last_not_of(std::string_view("\n\0", 2)) + 1, kLongestLog));
    throw CompileError(fmt::format(
        "NVRTC {} at {} could not compile {} for {} ({}). Fix the code at the line below; if that is under fusejit/, "
        "report this with the output of `fusejit explain`:\n{}",
        nvrtc.version(), nvrtc.path, program.summary, program.target.name(), nvrtc.GetErrorString(result), log));
  }

  const char* symbol = program.entry.c_str();
  if (program.entry_is_expression) check(nvrtc.GetLoweredName(handle, program.entry.c_str(), &symbol));
  const std::size_t report = log.find(fmt::format("Function properties for {}\n", symbol));
  return {.cubin = fetch(nvrtc.GetCUBINSize, nvrtc.GetCUBIN),
          .symbol = symbol,
          .parameter_bytes = parameter_bytes(fetch(nvrtc.GetPTXSize, nvrtc.GetPTX), symbol),
          .nvrtc_version = nvrtc.version(),
          .registers = number_before(log, log.find(" registers", report)),
          .spill_bytes = number_before(log, log.find(" bytes stack frame", report))};
}

}  // namespace

Target target_to_compile(Target target) {
  const NvrtcLibrary& nvrtc = nvrtc_library();
  const auto known = [&](Target tried) { return std::ranges::count(nvrtc.architectures, tried.sm) != 0; };
  if (known(target)) return target;
  const std::vector<Target> lower = lower_targets(target);
  if (const auto nearest = std::ranges::find_if(lower, known); nearest != lower.end()) return *nearest;
  throw CompileError(fmt::format("NVRTC {} at {} does not know {}; it knows sm_{}. Set FUSEJIT_NVRTC to one that does",
                                 nvrtc.version(), nvrtc.path, target.name(), fmt::join(nvrtc.architectures, ", sm_")));
}

Binary compile(Program program) {
  const CompilePass pass;
  if (const Target known = target_to_compile(program.target); known != program.target) {
    program.target = known;
    program.converts_to_fp4 = false;  // the suffix could tie the code to the lower target
  }
  Binary binary = compile_once(program, false);
  // Occupancy is not worth a spill, whether the plan asked for it or the assembler chose it.
  return binary.spill_bytes > 0 && !program.entry_is_expression ? compile_once(program, true) : binary;
}

bool runs_on_later_targets(const Program& program, const Binary& binary) {
  return !program.converts_to_fp4 || binary.nvrtc_version != "12.8";  // the one release that has only the suffix a
}

std::optional<std::string> compiler_version() {
  try {
    return nvrtc_library().version();
  } catch (const CompileError&) {
    return std::nullopt;
  }
}

}  // namespace fusejit::detail
