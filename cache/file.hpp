// Files that other processes use at the same time. Failures are std::system_error, naming the path.
#pragma once

#include <chrono>
#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>

namespace fusejit::cache {

// An open regular file.
class File {
 public:
  File(std::filesystem::path path, int flags);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  [[nodiscard]] int descriptor() const { return descriptor_; }
  [[nodiscard]] std::size_t size() const;
  [[nodiscard]] std::string read(std::size_t at_most) const;
  void write(std::string_view bytes) const;

  // Network file systems report failed writes only here.
  void close();

 private:
  std::filesystem::path path_;
  int descriptor_;
};

inline constexpr std::string_view kTemporarySuffix = ".tmp";

// Readers see the old contents or the new. A failure leaves nothing behind; a kill may leave a file
// named `path`.<random>.tmp.
void replace_file(const std::filesystem::path& path, std::string_view bytes);

// An advisory lock that the kernel releases when its holder dies. It only saves work, so when the wait
// runs out, or the file system has no locks, the caller goes on without it.
class FileLock {
 public:
  FileLock(std::filesystem::path path, std::chrono::milliseconds patience);
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock();

  [[nodiscard]] bool held() const { return descriptor_ >= 0; }

 private:
  std::filesystem::path path_;
  int descriptor_ = -1;
};

}  // namespace fusejit::cache
