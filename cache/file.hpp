// Files that other processes use at the same time. Failures are std::system_error, naming the path.
#pragma once

#include <sys/stat.h>

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace fusejit::cache {

// Of what is newly made, less the umask. Caches and configs hold code, so no umask opens them to all users' writes.
inline constexpr mode_t kFileMode = 0664;
inline constexpr mode_t kFolderMode = 0775;

struct Access {
  uid_t owner;
  gid_t group;
  mode_t mode;
};

// An open file. Only a regular one can be read.
class File {
 public:
  File(std::filesystem::path path, int flags);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  [[nodiscard]] int descriptor() const { return descriptor_; }
  [[nodiscard]] struct stat status() const;
  [[nodiscard]] std::size_t size() const;
  [[nodiscard]] std::string read(std::size_t at_most) const;
  void write(std::string_view bytes) const;
  void resize(std::size_t bytes) const;

  // As far as this user and the file system allow.
  void grant(const Access& access) const;

  // Network file systems report failed writes only here.
  void close();

 private:
  std::filesystem::path path_;
  int descriptor_;
};

inline constexpr std::string_view kTemporarySuffix = ".tmp";

// Readers see the old contents or the new. A failure leaves nothing behind; a kill may leave a file
// named `path`.<random>.tmp.
void replace_file(const std::filesystem::path& path, std::string_view bytes, const std::optional<Access>& access = {});

// Where the path's symlinks lead, whether or not a file is there yet.
std::filesystem::path link_target(std::filesystem::path path);

// As replace_file(), for a file that a user keeps: a symlink to it, its owner, group and mode stay as they are.
// It refuses a file that is read-only or not a regular one.
void rewrite_file(const std::filesystem::path& path, std::string_view bytes);

}  // namespace fusejit::cache
