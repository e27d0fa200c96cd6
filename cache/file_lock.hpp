// Advisory locks, which the kernel releases when their holder dies. A holder may hang, so a wait ends once
// the file has not changed for as long as `patience`.
#pragma once

#include <chrono>
#include <filesystem>

#include "cache/file.hpp"

namespace fusejit::cache {

// Locks the file until it is closed. False if the wait ran out, or the file system has no locks.
bool lock_file(const File& file, std::chrono::milliseconds patience);

// A lock whose file exists only while it is held, so that each holder has a new one.
class FileLock {
 public:
  FileLock(std::filesystem::path path, std::chrono::milliseconds patience);
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock();

  [[nodiscard]] bool held() const { return descriptor_ >= 0; }
  // Someone else has it. If this and held() are both false, no lock can be had here at all.
  [[nodiscard]] bool timed_out() const { return timed_out_; }

 private:
  std::filesystem::path path_;
  int descriptor_ = -1;
  bool timed_out_ = false;
};

}  // namespace fusejit::cache
