// The file that a command's --output names.
#pragma once

#include <filesystem>
#include <string_view>

#include "tools/commands/selection.hpp"

namespace fusejit::tools {

// Throws a ConfigError if --output is a folder, or a file that the flags, the config or the environment name as an
// input, by whatever path or link.
void check_output(const Flags& flags, const Selection& selection);

// Whether it is the pipe or file that standard output goes to, where other text would spoil it.
bool is_standard_output(const std::filesystem::path& path);

// A regular file is replaced whole or not at all. A device, a pipe or an open descriptor is written through.
void write_output(const std::filesystem::path& path, std::string_view bytes);

}  // namespace fusejit::tools
