#include "cache/trust.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <optional>

namespace fusejit::cache {
namespace {

bool is_own_or_roots(const struct stat& file) { return file.st_uid == ::geteuid() || file.st_uid == 0; }

// A folder that cannot be looked at counts as granting it.
bool grants(const std::filesystem::path& folder, mode_t right) {
  struct stat status{};
  return ::stat(folder.c_str(), &status) != 0 || (status.st_mode & right) != 0;
}

// A folder above `root`, such as /tmp, in which anyone could take the next name of the path, and a stranger has.
std::optional<std::filesystem::path> folder_with_squatter(const std::filesystem::path& root) {
  for (std::filesystem::path part = root; part.has_relative_path(); part = part.parent_path()) {
    struct stat status{};
    const bool familiar =
        ::lstat(part.c_str(), &status) == 0 &&
        (is_own_or_roots(status) || status.st_gid == ::getegid() || ::group_member(status.st_gid) != 0);
    if (!familiar && grants(part.parent_path(), S_IWOTH)) return part.parent_path();
  }
  return std::nullopt;
}

}  // namespace

void check_trust(const struct stat& entry, const std::filesystem::path& root, const std::filesystem::path& subfolder) {
  // Modes inside the cache matter only if other users can enter it.
  if ((entry.st_mode & S_IWOTH) != 0 && grants(root, S_IXOTH)) {
    throw UntrustedEntry(fmt::format("anyone may write to it; if no one has, run `chmod -R o-w {}`", root.string()));
  }
  if (is_own_or_roots(entry)) return;
  std::optional<std::filesystem::path> open = folder_with_squatter(root);
  if (grants(root, S_IXOTH) && grants(subfolder, S_IWOTH)) open = subfolder;
  if (grants(root, S_IWOTH)) open = root;
  if (!open) return;
  throw UntrustedEntry(
      fmt::format("it belongs to user {}, and anyone may write to {}; share a cache through a group instead",
                  entry.st_uid, open->string()));
}

}  // namespace fusejit::cache
