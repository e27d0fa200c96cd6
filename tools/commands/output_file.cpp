#include "tools/commands/output_file.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <system_error>

#include "cache/digest.hpp"
#include "cache/file.hpp"
#include "runtime/compiling/sources.hpp"
#include "runtime/support/errors.hpp"

namespace fusejit::tools {
namespace {

namespace fs = std::filesystem;

void add_template_files(const detail::Templates& templates, std::vector<fs::path>& files) {
  for (const auto& [name, kernel_template] : templates) {
    files.push_back(kernel_template.file);
    try {
      for (const fs::path& header : detail::user_header_paths(kernel_template)) files.push_back(header);
    } catch (const ConfigError&) {  // NOLINT(bugprone-empty-catch): a broken template does not stop the built-in ops
    }
  }
}

// Some may be empty.
std::vector<fs::path> input_files(const Flags& flags, const Selection& selection) {
  const detail::RuntimeState& runtime = *selection.origin().runtime;
  std::vector<fs::path> files{flags.config, flags.input, flags.expect, selection.config().settings.tuning.value_or(""),
                              runtime.options({}).tuning.value_or("")};
  for (const char* variable : {"FUSEJIT_CONFIG", "FUSEJIT_RECORD", "FUSEJIT_NVRTC"}) {
    files.emplace_back(detail::environment(variable).value_or(""));
  }
  add_template_files(selection.config().templates, files);
  add_template_files(runtime.templates(), files);
  if (const std::string key = cache::link_target(flags.output).stem(); cache::is_digest(key)) {
    for (const cache::Folder* folder : selection.store().layers()) files.push_back(folder->path_of(key));
  }
  return files;
}

// Also for a file that is yet to be made.
bool is_same_file(const fs::path& one, const fs::path& other) {
  const auto place = [](const fs::path& path) { return fs::weakly_canonical(fs::absolute(cache::link_target(path))); };
  std::error_code unknown;
  return fs::equivalent(one, other, unknown) || (!fs::exists(one, unknown) && !unknown && place(one) == place(other));
}

// As /dev/fd/3 does. Whoever holds the descriptor would not see a new file under the name that it leads to.
bool names_descriptor(fs::path path) {
  for (path = fs::absolute(path); fs::is_symlink(path); path = path.parent_path() / fs::read_symlink(path)) {
    if (fs::canonical(path.parent_path()).string().starts_with("/proc/")) return true;
  }
  return false;
}

}  // namespace

void check_output(const Flags& flags, const Selection& selection) {
  if (fs::is_directory(flags.output)) {
    throw ConfigError(fmt::format("--output is the folder {}; name a file", flags.output));
  }
  for (const fs::path& input : input_files(flags, selection)) {
    if (input.empty() || !is_same_file(input, flags.output)) continue;
    throw ConfigError(
        fmt::format("--output would replace {}, which is an input of this run; name another file", input.string()));
  }
}

bool is_standard_output(const fs::path& path) {
  struct stat named{};
  struct stat standard{};
  return ::stat(path.c_str(), &named) == 0 && ::fstat(STDOUT_FILENO, &standard) == 0 && !S_ISCHR(named.st_mode) &&
         named.st_dev == standard.st_dev && named.st_ino == standard.st_ino;
}

void write_output(const fs::path& path, std::string_view bytes) {
  if (!fs::is_other(path) && !names_descriptor(path)) {
    cache::rewrite_file(path, bytes);
    return;
  }
  std::ofstream stream(path, std::ios::binary);
  if (!(stream << bytes << std::flush)) {
    throw std::system_error(errno, std::generic_category(), fmt::format("cannot write {}", path.string()));
  }
}

}  // namespace fusejit::tools
