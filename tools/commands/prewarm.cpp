#include <fmt/core.h>
#include <unistd.h>

#include <chrono>

#include "tools/commands/commands.hpp"

namespace fusejit::tools {

int prewarm_command(const Flags& flags, Console console) {
  const auto start = std::chrono::steady_clock::now();
  const bool on_terminal = ::isatty(STDERR_FILENO) == 1;
  PrewarmOptions options{.targets = flags.targets, .jobs = flags.jobs, .check = flags.check};
  if (on_terminal) {
    // The cursor goes back to the line's start, so that whatever comes next overwrites the count.
    options.progress = [&](std::size_t done, std::size_t total) {
      console.err << (done < total ? fmt::format("{}/{} kernels\r", done, total) : "\x1b[K") << std::flush;
    };
  }
  const PrewarmReport report = Runtime(flags.runtime_options()).prewarm(flags.config, options);
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;

  for (const std::string& miss : report.missing) console.err << "fusejit: " << miss << '\n';
  if (flags.json) {
    console.out << fmt::format(R"({{"kernels": {}, "compiled": {}, "cached": {}, "missing": {}, "seconds": {:.3f}}})",
                               report.kernels, report.compiled, report.cached, report.missing.size(), elapsed.count());
  } else if (flags.check) {
    console.out << fmt::format("{} kernels: {} cached, {} missing", report.kernels, report.cached,
                               report.missing.size());
  } else {
    console.out << fmt::format("{} kernels: {} compiled, {} already cached, in {:.1f} s", report.kernels,
                               report.compiled, report.cached, elapsed.count());
  }
  console.out << '\n';
  return report.missing.empty() ? kDone : kFailed;
}

}  // namespace fusejit::tools
