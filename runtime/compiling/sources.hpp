// Gathers every header that a source can reach. NVRTC sees these and no others, and the key hashes them.
#pragma once

#include <fusejit/kernel.hpp>
#include <span>
#include <string_view>
#include <vector>

#include "runtime/compiling/program.hpp"

namespace fusejit::detail {

struct EmbeddedFile {
  std::string_view name;
  std::string_view text;
};

// The contents of kernel_templates/, from a file that the build generates.
std::span<const EmbeddedFile> embedded_templates();

std::vector<SourceFile> built_in_headers(std::string_view source);

// The template's own text first, then the files that it includes with quotes. Throws ConfigError.
std::vector<SourceFile> user_headers(const KernelTemplate& kernel_template);

// Where each of those lies. The first is empty if the template is given as text.
std::vector<std::filesystem::path> user_header_paths(const KernelTemplate& kernel_template);

}  // namespace fusejit::detail
