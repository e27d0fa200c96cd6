// One cache folder:
//
//   <2 digits of the key>/<key>.fjk                 an entry; its modification time is its last use
//   <2 digits of the key>/<key>.fjk.lock            while someone makes that entry
//   <2 digits of the key>/<key>.fjk.<random>.tmp    while someone writes it
//   fusejit-usage                                   one byte for each 4 KiB in use; writers lock it
//
// Any other file is not ours, and is neither counted nor removed. Readers take no lock: entries appear
// by rename and go by unlink. Failures of the disk are std::system_error.
//
// Where the folder's group may write to it, all that is made in it gets that group and the folder's permissions.
// Nothing is ever made writable for all users, and trust.hpp says whose entries count.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cache/entry.hpp"
#include "cache/file_lock.hpp"

namespace fusejit::cache {

struct StoredFile {
  std::string key;
  std::filesystem::path path;
  std::uint64_t bytes = 0;  // rounded up to whole blocks of 4 KiB
  std::chrono::system_clock::time_point used;
};

struct PruneResult {
  std::size_t removed = 0;
  std::size_t kept = 0;
  std::uint64_t kept_bytes = 0;
};

class Folder {
 public:
  // An `owner_only` folder is created with mode 0700, and is not used if someone else could write to it.
  explicit Folder(std::filesystem::path root, bool owner_only = false);

  [[nodiscard]] const std::filesystem::path& root() const { return root_; }
  [[nodiscard]] std::filesystem::path path_of(std::string_view key) const;

  // Nothing if there is no such entry; BadEntry if it is damaged or not to be trusted.
  [[nodiscard]] std::optional<Entry> find(std::string_view key) const;
  void mark_used(std::string_view key) const;

  [[nodiscard]] FileLock lock(std::string_view key, std::chrono::milliseconds patience) const;

  // Stores the entry, and evicts the least recently used ones if the folder has passed `max_bytes`.
  void publish(const Entry& entry, std::uint64_t max_bytes) const;

  // All that find() could find, through symlinks too. Most recently used first. With `at_most`, it stops looking once
  // it has so many.
  [[nodiscard]] std::vector<StoredFile> list(std::size_t at_most = SIZE_MAX) const;

  // Evicts down to `max_bytes`, and sweeps up what killed writers left.
  PruneResult prune(std::uint64_t max_bytes) const;  // NOLINT(modernize-use-nodiscard)

  // The first part that this user cannot write to, if there is one.
  [[nodiscard]] std::optional<std::filesystem::path> unwritable_part() const;

 private:
  void check_owner() const;
  void create_folder_for(std::string_view key) const;
  // What a new part needs for the folder's group to use it, of the bits in `among`. Nothing if it is not shared.
  [[nodiscard]] std::optional<Access> shared_access(mode_t among) const;
  [[nodiscard]] File open_usage() const;
  [[nodiscard]] PruneResult evict(const File& usage, std::uint64_t max_bytes) const;

  std::filesystem::path root_;
  bool owner_only_;
};

// Labels alone, without reading or checking the payload. Nothing if the file cannot be read as an entry.
std::optional<Labels> peek_labels(const StoredFile& file);

}  // namespace fusejit::cache
