#include "cache/file.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <random>
#include <system_error>
#include <utility>

namespace fusejit::cache {
namespace {

[[noreturn]] void fail(int error, std::string_view action, const std::filesystem::path& path) {
  throw std::system_error(error, std::generic_category(), fmt::format("cannot {} {}", action, path.string()));
}

}  // namespace

// O_NONBLOCK, so that opening a FIFO cannot hang.
File::File(std::filesystem::path path, int flags)
    : path_(std::move(path)), descriptor_(::open(path_.c_str(), flags | O_CLOEXEC | O_NONBLOCK, kFileMode)) {
  if (descriptor_ < 0) fail(errno, "open", path_);
}

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

std::size_t File::size() const {
  struct stat status{};
  if (::fstat(descriptor_, &status) != 0) fail(errno, "read", path_);
  if (!S_ISREG(status.st_mode)) fail(S_ISDIR(status.st_mode) ? EISDIR : ESPIPE, "read", path_);
  return static_cast<std::size_t>(status.st_size);
}

std::string File::read(std::size_t at_most) const {
  std::string bytes(std::min(size(), at_most), '\0');
  std::size_t done = 0;
  while (done < bytes.size()) {
    const ssize_t count = TEMP_FAILURE_RETRY(::read(descriptor_, bytes.data() + done, bytes.size() - done));
    if (count < 0) fail(errno, "read", path_);
    if (count == 0) break;
    done += static_cast<std::size_t>(count);
  }
  bytes.resize(done);
  return bytes;
}

void File::write(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(::write(descriptor_, bytes.data(), bytes.size()));
    if (count < 0) fail(errno, "write", path_);
    bytes.remove_prefix(static_cast<std::size_t>(count));
  }
}

void File::close() {
  if (::close(std::exchange(descriptor_, -1)) != 0) fail(errno, "write", path_);
}

void replace_file(const std::filesystem::path& path, std::string_view bytes,
                  std::optional<std::filesystem::perms> mode) {
  std::random_device random;
  const std::string temporary = fmt::format("{}.{:08x}{:08x}{}", path.string(), random(), random(), kTemporarySuffix);
  File file(temporary, O_WRONLY | O_CREAT | O_EXCL);
  try {
    if (mode) ::fchmod(file.descriptor(), static_cast<mode_t>(*mode));  // some file systems have no modes
    file.write(bytes);
    file.close();
    if (std::rename(temporary.c_str(), path.c_str()) != 0) fail(errno, "write", path);
  } catch (const std::system_error&) {
    ::unlink(temporary.c_str());
    throw;
  }
}

std::filesystem::path link_target(std::filesystem::path path) {
  static_cast<void>(std::filesystem::status(path));  // throws if the links go round in a circle
  while (std::filesystem::is_symlink(path)) path = path.parent_path() / std::filesystem::read_symlink(path);
  return path;
}

void rewrite_file(const std::filesystem::path& path, std::string_view bytes) {
  const std::filesystem::file_status old = std::filesystem::status(path);
  replace_file(link_target(path), bytes, exists(old) ? std::optional(old.permissions()) : std::nullopt);
}

}  // namespace fusejit::cache
