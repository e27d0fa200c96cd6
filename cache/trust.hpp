// Which entries may be run. An entry is code, and its checksum is no signature.
#pragma once

#include <sys/stat.h>

#include <filesystem>

#include "cache/entry.hpp"

namespace fusejit::cache {

// Not damage: the entry may be whole, and serve the user who wrote it.
class UntrustedEntry : public BadEntry {
 public:
  using BadEntry::BadEntry;
};

// Throws UntrustedEntry if any user of the machine could have written the entry. `entry` is the status of the file
// that is open, and `subfolder` is the one that it lies in, under the cache's `root`.
void check_trust(const struct stat& entry, const std::filesystem::path& root, const std::filesystem::path& subfolder);

}  // namespace fusejit::cache
