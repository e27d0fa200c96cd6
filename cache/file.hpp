// Files that other processes use at the same time. Failures are std::system_error, naming the path.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace fusejit::cache {

inline constexpr unsigned kFileMode = 0666;  // of a new file, less the umask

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
void replace_file(const std::filesystem::path& path, std::string_view bytes,
                  std::optional<std::filesystem::perms> mode = {});

// Where the path's symlinks lead, whether or not a file is there yet.
std::filesystem::path link_target(std::filesystem::path path);

// As replace_file(), for a file that a user keeps: a symlink to it and its mode stay as they are.
void rewrite_file(const std::filesystem::path& path, std::string_view bytes);

}  // namespace fusejit::cache
