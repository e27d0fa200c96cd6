// Advisory locks. A holder may hang, so a wait ends once the file has not changed for as long as `patience`.
#pragma once

#include <chrono>
#include <filesystem>
#include <system_error>

#include "cache/file.hpp"

namespace fusejit::cache {

// Locks the file until it is closed. False if the wait ran out, or the file system has no locks.
bool lock_file(const File& file, std::chrono::milliseconds patience);

// Whoever creates the file holds the lock, and removes the file on leaving. That works on file systems without
// flock() too. A holder also flocks the file, which shows that it is alive: a dead holder's file is taken over.
class FileLock {
 public:
  FileLock(std::filesystem::path path, std::chrono::milliseconds patience);
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock();

  [[nodiscard]] bool held() const { return descriptor_ >= 0; }
  // Why it is not held: std::errc::timed_out, or what kept the file from being created.
  [[nodiscard]] std::error_code failure() const { return failure_; }

  // For a file far older than any holder's turn. It stays only if flock() shows a living holder.
  static void remove_abandoned(const std::filesystem::path& path);

 private:
  std::filesystem::path path_;
  int descriptor_ = -1;
  std::error_code failure_;
};

}  // namespace fusejit::cache
