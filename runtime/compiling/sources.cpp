#include "runtime/compiling/sources.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "runtime/support/errors.hpp"

namespace fusejit::detail {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kMaxFileBytes = std::size_t{4} << 20;
constexpr std::size_t kMaxFiles = 256;

std::string_view trim_front(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(" \t"), text.size()));
}

// What follows each #include, whether or not a condition leaves it out.
std::vector<std::string_view> include_operands(std::string_view text) {
  constexpr std::string_view kDirective = "include";
  std::vector<std::string_view> operands;
  for (std::size_t hash = text.find('#'); hash != std::string_view::npos; hash = text.find('#', hash + 1)) {
    const std::string_view rest = trim_front(text.substr(hash + 1));
    if (!rest.starts_with(kDirective)) continue;
    const std::string_view before = text.substr(0, hash).substr(text.rfind('\n', hash) + 1);
    const std::size_t last = before.find_last_not_of(" \t");
    if (last != std::string_view::npos && !before.substr(0, last + 1).ends_with("*/")) continue;
    operands.push_back(trim_front(rest.substr(0, rest.find('\n')).substr(kDirective.size())));
  }
  return operands;
}

// Empty unless the operand starts with a name in quotes or angle brackets.
std::string_view included_name(std::string_view operand) {
  if (!operand.starts_with('"') && !operand.starts_with('<')) return {};
  return operand.substr(1, operand.find(operand[0] == '<' ? '>' : '"', 1) - 1);
}

SourceFile source_file(std::string name, std::string text) {
  return {std::move(name), std::make_shared<SourceText>(std::move(text))};
}

struct BuiltIn {
  SourceFile file;
  std::vector<std::string_view> include_operands;
};

// By name. They are read once, and never destroyed: other threads may still render while the process exits.
const std::map<std::string_view, BuiltIn>& built_ins() {
  static const auto* const all = [] {
    auto* files = new std::map<std::string_view, BuiltIn>;
    for (const auto& [name, text] : embedded_templates()) {
      files->emplace(name, BuiltIn{source_file(std::string(name), std::string(text)), include_operands(text)});
    }
    return files;
  }();
  return *all;
}

struct UserFiles {
  std::vector<SourceFile> files;
  std::vector<fs::path> paths;  // of each
};

UserFiles read_user_files(const KernelTemplate& kernel_template) {
  const fs::path& top = kernel_template.file;
  std::vector<fs::path> paths{top};
  std::vector<SourceFile> files{top.empty() ? source_file("source", normalize_text(kernel_template.source))
                                            : source_file(top.filename().string(), read_text(top, kMaxFileBytes))};
  if (files[0].name.find_first_of("\"\\\n") != std::string::npos) {
    throw ConfigError(fmt::format("C++ cannot include a file named {}; rename it", in_quotes(files[0].name)));
  }

  for (std::size_t i = 0; i < files.size(); ++i) {
    for (const std::string_view operand : include_operands(files[i].contents->text)) {
      const std::string name(included_name(operand));
      if (name.empty() || name.starts_with('/')) {
        throw ConfigError(fmt::format("{}: cannot follow #include {}; name the file in quotes, relative to this one",
                                      files[i].name, in_quotes(operand)));
      }
      // NVRTC reports a file that is not there, unless a condition leaves it out.
      const fs::path path = paths[i].parent_path() / name;
      std::error_code unreadable;
      if (top.empty() || operand.starts_with('<') || !fs::exists(path, unreadable)) continue;

      const auto known = std::ranges::find(files, name, &SourceFile::name);
      if (known == files.end()) {
        if (files.size() == kMaxFiles) {
          throw ConfigError(fmt::format("includes more than the limit of {} files", kMaxFiles));
        }
        files.push_back(source_file(name, read_text(path, kMaxFileBytes)));
        paths.push_back(path);
      } else if (!fs::equivalent(path, paths[known - files.begin()], unreadable)) {
        throw ConfigError(fmt::format("two different files are included as {}; rename one", in_quotes(name)));
      }
    }
  }
  return {std::move(files), std::move(paths)};
}

}  // namespace

std::vector<SourceFile> built_in_headers(std::string_view source) {
  std::vector<SourceFile> headers;
  std::set<const BuiltIn*> seen;
  std::vector<std::string_view> operands = include_operands(source);
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const auto found = built_ins().find(included_name(operands[i]));
    if (found == built_ins().end() || !seen.insert(&found->second).second) continue;
    const auto& [file, more] = found->second;
    headers.push_back(file);
    operands.insert(operands.end(), more.begin(), more.end());
  }
  return headers;
}

std::vector<SourceFile> user_headers(const KernelTemplate& kernel_template) {
  return read_user_files(kernel_template).files;
}

std::vector<fs::path> user_header_paths(const KernelTemplate& kernel_template) {
  return read_user_files(kernel_template).paths;
}

}  // namespace fusejit::detail
