// generate [--ops CONFIG] FILE...: shares out the rendered sources of some ops among translation units. Without a
// config, the ops are those of the C++ tests.
#include <fmt/core.h>

#include <fstream>
#include <iostream>
#include <set>

#include "cache/digest.hpp"
#include "runtime/compiling/sources.hpp"
#include "runtime/planning/render.hpp"
#include "tests/kernels/cases.hpp"

namespace {

// The headers come first, so that the #include in each source finds nothing left to add to its namespace.
std::string prologue() {
  std::string text;
  for (const fusejit::detail::EmbeddedFile& file : fusejit::detail::embedded_templates()) {
    if (file.name.starts_with("fusejit/ops/") || file.name.starts_with("fusejit/steps/")) {
      text += fmt::format("#include <{}>\n", file.name);
    }
  }
  return text + "#include \"tests/emulator/registry.hpp\"\n";
}

void generate(const std::vector<fusejit::detail::OpSpec>& specs, const std::vector<std::string>& paths) {
  using namespace fusejit;
  std::vector<std::string> units(paths.size(), prologue());
  std::set<std::string> digests;
  for (const detail::OpSpec& spec : specs) {
    for (const detail::Program& program : render_all(spec, detail::Target{90})) {
      const std::string digest = cache::digest(program.source);
      if (!digests.insert(digest).second) continue;
      units[digests.size() % units.size()] += fmt::format(
          "namespace {{\nnamespace kernel_{0} {{\n{1}const emulator::Registration entry(\"{0}\", {2});\n}}\n}}\n",
          digest, program.source, program.entry);
    }
  }
  for (std::size_t i = 0; i < paths.size(); ++i) {
    // An unchanged file keeps its time, and is not compiled again.
    std::ifstream old(paths[i]);
    if (std::string(std::istreambuf_iterator<char>(old), {}) != units[i]) std::ofstream(paths[i]) << units[i];
  }
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc > 3 && std::string_view(argv[1]) == "--ops") {
      generate(fusejit::tests::specs_in(argv[2]), {argv + 3, argv + argc});
    } else {
      generate(fusejit::tests::emulated_specs(), {argv + 1, argv + argc});
    }
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
