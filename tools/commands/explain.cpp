#include "runtime/api/cached_target.hpp"
#include "runtime/api/prewarm.hpp"
#include "runtime/compiling/compiler.hpp"
#include "runtime/compiling/miss_explainer.hpp"
#include "runtime/planning/render.hpp"
#include "runtime/support/errors.hpp"
#include "tools/commands/selection.hpp"

namespace fusejit::tools {
namespace {

using namespace detail;

// Returns false if the kernel does not compile. It leaves the cache as it is.
bool explain_kernel(const Program& program, const cache::Store& store, MissExplainer& explainer, std::ostream& out) {
  const Key key(program);
  const Lookup found = look_up(key, store);
  out << fmt::format("\nkernel: {}\nkey: {}\n", program.summary, key.whole);
  out << (found.binary ? "cache: hit in " + found.folder->path_of(key.whole).string()
                       : "cache: miss: " + explainer.explain(found, key))
      << '\n';
  bool compiles = true;
  if (!found.binary && !compiler_version()) {
    out << "code: unknown without NVRTC\n";
  } else {
    try {
      const Binary binary = found.binary ? *found.binary : compile(program);
      out << fmt::format("code: {} registers, {} bytes of spills, from NVRTC {}\n", binary.registers,
                         binary.spill_bytes, binary.nvrtc_version);
    } catch (const CompileError& error) {
      out << "code: " << error.what() << '\n';
      compiles = false;
    }
  }
  out << "source:\n" << program.source;
  return compiles;
}

}  // namespace

int explain_command(const Flags& flags, Console console) {
  const Selection selection(flags);
  MissExplainer explainer(selection.store());
  bool compiles = true;
  for (const Target target : choose_targets(flags.targets, selection.config())) {
    for (const Entry& entry : selection.entries()) {
      console.out << fmt::format("{} for {}\n", describe(entry), target.name());
      if (const Target lower =
              cached_target(entry, target, *selection.origin().settings, selection.origin().runtime->monitor);
          lower != target) {
        console.out << fmt::format("a server that cannot compile takes the cached kernels for {}\n", lower.name());
      }
      if (const auto* spec = std::get_if<OpSpec>(&entry)) {
        const Choice choice = selection.tuning().choice_for(*spec, target);
        console.out << fmt::format("plan: {}{}\n", plan_of(*spec, target, choice).summary,
                                   choice != Choice{} ? ", pinned or tuned to " + to_string(choice) : "");
      }
      for (const Program& program : render_all(entry, target, selection.tuning())) {
        compiles = explain_kernel(program, selection.store(), explainer, console.out) && compiles;
      }
      console.out << '\n';
    }
  }
  return compiles ? kDone : kFailed;
}

}  // namespace fusejit::tools
