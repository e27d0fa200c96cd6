#pragma once

#include <chrono>
#include <filesystem>
#include <span>

#include "runtime/spec/config.hpp"

namespace fusejit::detail {

// Merges entries into the config at `path`, which many processes may be writing. What is already there is
// kept, an entry that differs only in its name is left out, and a name that is taken gets a number.
// It waits its turn as long as no one writer takes longer than `patience`.
// Throws std::runtime_error, leaving the file as it was.
void record(const std::filesystem::path& path, std::span<const Entry> entries, Target target,
            std::chrono::milliseconds patience = std::chrono::seconds(30));

}  // namespace fusejit::detail
