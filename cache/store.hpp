#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <vector>

#include "cache/folder.hpp"

namespace fusejit::cache {

// One writable folder over any number of read-only ones.
struct Store {
  Folder writable;
  std::vector<Folder> read_only;
  std::uint64_t max_bytes = std::uint64_t{1} << 30;
  std::chrono::milliseconds lock_patience = std::chrono::seconds(10);

  // In the order of lookup.
  [[nodiscard]] std::vector<const Folder*> layers() const {
    std::vector<const Folder*> all{&writable};
    for (const Folder& folder : read_only) all.push_back(&folder);
    return all;
  }

  // Whether a layer has a file for the key, which may yet prove damaged.
  [[nodiscard]] bool has(std::string_view key) const {
    std::error_code unreadable;
    return std::ranges::any_of(
        layers(), [&](const Folder* folder) { return std::filesystem::exists(folder->path_of(key), unreadable); });
  }
};

}  // namespace fusejit::cache
