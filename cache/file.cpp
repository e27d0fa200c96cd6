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
#include <tuple>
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

struct stat File::status() const {
  struct stat status{};
  if (::fstat(descriptor_, &status) != 0) fail(errno, "read", path_);
  return status;
}

std::size_t File::size() const {
  const struct stat file = status();
  if (!S_ISREG(file.st_mode)) fail(S_ISDIR(file.st_mode) ? EISDIR : ESPIPE, "read", path_);
  return static_cast<std::size_t>(file.st_size);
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

void File::resize(std::size_t bytes) const {
  if (::ftruncate(descriptor_, static_cast<off_t>(bytes)) != 0) fail(errno, "write", path_);
}

void File::grant(const Access& access) const {
  // Two calls, since a user who may not give a file away may still set its group.
  const bool has_group = ::fchown(descriptor_, static_cast<uid_t>(-1), access.group) == 0;
  std::ignore = ::fchown(descriptor_, access.owner, static_cast<gid_t>(-1));
  // The right to write is not passed on to a group that it was not meant for.
  ::fchmod(descriptor_, has_group ? access.mode : access.mode & ~S_IWGRP);
}

void File::close() {
  if (::close(std::exchange(descriptor_, -1)) != 0) fail(errno, "write", path_);
}

void replace_file(const std::filesystem::path& path, std::string_view bytes, const std::optional<Access>& access) {
  std::random_device random;
  const std::string temporary = fmt::format("{}.{:08x}{:08x}{}", path.string(), random(), random(), kTemporarySuffix);
  File file(temporary, O_WRONLY | O_CREAT | O_EXCL);
  try {
    if (access) file.grant(*access);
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
  std::optional<Access> access;
  if (struct stat old{}; ::stat(path.c_str(), &old) == 0) {
    // A rename asks only the folder, and would put a new file in place of anything.
    if (!S_ISREG(old.st_mode)) fail(S_ISDIR(old.st_mode) ? EISDIR : ESPIPE, "replace", path);
    if (::eaccess(path.c_str(), W_OK) != 0) fail(errno, "write", path);
    access = {old.st_uid, old.st_gid, old.st_mode & ACCESSPERMS};
  }
  replace_file(link_target(path), bytes, access);
}

}  // namespace fusejit::cache
