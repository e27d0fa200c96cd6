#include "cache/folder.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>

#include "cache/digest.hpp"
#include "cache/trust.hpp"

namespace fusejit::cache {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::system_clock;

constexpr std::string_view kEntrySuffix = ".fjk";
constexpr std::string_view kLockSuffix = ".fjk.lock";
constexpr std::string_view kUsageName = "fusejit-usage";
constexpr std::uint64_t kBlockBytes = 4096;
constexpr auto kAbandonedAfter = std::chrono::minutes(10);
constexpr auto kUsagePatience = std::chrono::milliseconds(500);

std::uint64_t blocks_of(std::uint64_t bytes) {
  return std::max<std::uint64_t>((bytes + kBlockBytes - 1) / kBlockBytes, 1);
}

bool is_absence(const std::error_code& error) {
  return error == std::errc::no_such_file_or_directory || error.value() == ESTALE;
}

struct Contents {
  std::vector<StoredFile> entries;
  std::vector<StoredFile> temporaries;
  std::vector<StoredFile> locks;

  std::vector<StoredFile>* list_for(std::string_view suffix) {
    if (suffix == kEntrySuffix) return &entries;
    if (suffix == kLockSuffix) return &locks;
    return suffix.starts_with(".fjk.") && suffix.ends_with(kTemporarySuffix) ? &temporaries : nullptr;
  }
};

bool is_shard(const fs::directory_entry& entry) {
  return entry.path().filename().string().size() == 2 && entry.is_directory();
}

// A subfolder that is a symlink may be another cache's, so eviction leaves it alone.
Contents scan(const fs::path& root, bool into_linked_shards, std::size_t most_entries = SIZE_MAX) {
  Contents contents;
  if (!fs::exists(root)) return contents;
  for (const fs::directory_entry& shard : fs::directory_iterator(root)) {
    if (contents.entries.size() >= most_entries) break;
    const std::string prefix = shard.path().filename().string();
    if (!is_shard(shard) || (shard.is_symlink() && !into_linked_shards)) continue;
    for (const fs::directory_entry& file : fs::directory_iterator(shard.path())) {
      if (contents.entries.size() >= most_entries) break;
      const std::string name = file.path().filename().string();
      const std::string key = name.substr(0, kDigestLength);
      if (!is_digest(key) || !key.starts_with(prefix)) continue;
      auto* list = contents.list_for(std::string_view(name).substr(kDigestLength));
      struct stat status{};
      if (list == nullptr || ::stat(file.path().c_str(), &status) != 0 || !S_ISREG(status.st_mode)) continue;
      const auto age = std::chrono::seconds(status.st_mtim.tv_sec) + std::chrono::nanoseconds(status.st_mtim.tv_nsec);
      list->push_back({key, file.path(), blocks_of(status.st_size) * kBlockBytes, Clock::time_point(age)});
    }
  }
  std::ranges::sort(contents.entries, std::greater{}, &StoredFile::used);
  return contents;
}

// With those above it, as far as they are missing. False if it was there already.
bool create_folder(const fs::path& path, mode_t mode) {
  if (fs::is_directory(path)) return false;
  if (path.has_parent_path()) create_folder(path.parent_path(), kFolderMode);
  if (::mkdir(path.c_str(), mode) == 0) return true;
  const int error = errno == EEXIST ? ENOTDIR : errno;
  if (fs::is_directory(path)) return false;  // another process was first
  throw std::system_error(error, std::generic_category(), fmt::format("cannot create {}", path.string()));
}

}  // namespace

Folder::Folder(fs::path root, bool owner_only) : root_(std::move(root)), owner_only_(owner_only) {}

fs::path Folder::path_of(std::string_view key) const {
  return root_ / key.substr(0, 2) / fmt::format("{}{}", key, kEntrySuffix);
}

void Folder::check_owner() const {
  if (root_.empty()) {
    throw std::system_error(std::make_error_code(std::errc::no_such_device_or_address),
                            "there is no home folder to keep a cache in; set FUSEJIT_CACHE_DIR");
  }
  struct stat status{};
  if (!owner_only_ || ::stat(root_.c_str(), &status) != 0) return;
  if (status.st_uid != ::geteuid() || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
    throw std::system_error(std::make_error_code(std::errc::permission_denied),
                            fmt::format("other users can write to {}; make it yours with mode 700, or name it in "
                                        "FUSEJIT_CACHE_DIR to trust it",
                                        root_.string()));
  }
}

void Folder::create_folder_for(std::string_view key) const {
  if (!root_.empty()) create_folder(root_, owner_only_ ? S_IRWXU : kFolderMode);
  check_owner();
  const fs::path shard = path_of(key).parent_path();
  if (!create_folder(shard, kFolderMode)) return;
  if (const auto access = shared_access(kFolderMode | S_ISGID | S_ISVTX)) {
    File(shard, O_RDONLY | O_DIRECTORY | O_NOFOLLOW).grant(*access);
  }
}

// Otherwise the first user's umask and own group would shut out the others.
std::optional<Access> Folder::shared_access(mode_t among) const {
  struct stat root{};
  if (::stat(root_.c_str(), &root) != 0 || (root.st_mode & S_IWGRP) == 0) return std::nullopt;
  return Access{::geteuid(), root.st_gid, root.st_mode & among};
}

File Folder::open_usage() const {
  const fs::path path = root_ / kUsageName;
  // In a sticky folder, Linux refuses O_CREAT for a file of another user.
  if (!fs::exists(fs::symlink_status(path))) {
    File usage(path, O_WRONLY | O_CREAT | O_NOFOLLOW);
    if (const auto access = shared_access(kFileMode)) usage.grant(*access);
    usage.close();
  }
  return {path, O_WRONLY | O_APPEND | O_NOFOLLOW};
}

std::optional<Entry> Folder::find(std::string_view key) const {
  check_owner();
  try {
    const fs::path path = path_of(key);
    const File file(path, O_RDONLY);
    check_trust(file.status(), root_, path.parent_path());
    Entry entry = decode(file.read(kMaxEntryBytes));
    if (entry.key != key) throw BadEntry("it belongs to another key");
    return entry;
  } catch (const std::system_error& error) {
    if (is_absence(error.code())) return std::nullopt;
    throw;
  }
}

void Folder::mark_used(std::string_view key) const { ::utimensat(AT_FDCWD, path_of(key).c_str(), nullptr, 0); }

FileLock Folder::lock(std::string_view key, std::chrono::milliseconds patience) const {
  create_folder_for(key);
  return {path_of(key).replace_extension(kLockSuffix), patience};
}

void Folder::publish(const Entry& entry, std::uint64_t max_bytes) const {
  const std::string bytes = encode(entry);
  create_folder_for(entry.key);
  // The count spares a scan for each entry. Counting first means that a kill can only make it too high, which the next
  // scan corrects. On NFS, appends can overwrite each other, so without the lock it is not trusted.
  const File usage = open_usage();
  const bool trusted = lock_file(usage, kUsagePatience) && usage.size() != 0;
  usage.write(std::string(blocks_of(bytes.size()), '\0'));
  replace_file(path_of(entry.key), bytes, shared_access(kFileMode & ~S_IWGRP));  // entries are replaced, never edited

  const bool full = usage.size() * kBlockBytes > max_bytes;
  // A full folder is left with room, so that scans stay rare.
  if (full || !trusted) static_cast<void>(evict(usage, full ? max_bytes - max_bytes / 10 : max_bytes));
}

std::vector<StoredFile> Folder::list(std::size_t at_most) const {
  return scan(root_, /*into_linked_shards=*/true, at_most).entries;
}

std::optional<fs::path> Folder::unwritable_part() const {
  fs::path nearest = root_;
  while (!fs::exists(nearest)) nearest = nearest.parent_path();
  if (::eaccess(nearest.c_str(), W_OK) != 0) return nearest;
  if (nearest != root_) return std::nullopt;
  for (const fs::directory_entry& part : fs::directory_iterator(root_)) {
    const bool ours = is_shard(part) || part.path().filename() == kUsageName;
    if (ours && ::eaccess(part.path().c_str(), W_OK) != 0) return part.path();
  }
  return std::nullopt;
}

PruneResult Folder::prune(std::uint64_t max_bytes) const {
  if (!fs::exists(root_)) return {};
  const File usage = open_usage();
  lock_file(usage, kUsagePatience);
  return evict(usage, max_bytes);
}

PruneResult Folder::evict(const File& usage, std::uint64_t max_bytes) const {
  const std::size_t counted_before = usage.size();
  const Contents contents = scan(root_, /*into_linked_shards=*/false);

  const auto abandoned = [now = Clock::now()](const StoredFile& file) { return now - file.used > kAbandonedAfter; };
  std::uint64_t in_progress_bytes = 0;
  for (const StoredFile& file : contents.temporaries) {
    if (!abandoned(file) || ::unlink(file.path.c_str()) != 0) in_progress_bytes += file.bytes;
  }
  for (const StoredFile& file : contents.locks) {
    if (abandoned(file)) FileLock::remove_abandoned(file.path);
  }

  PruneResult result;
  std::uint64_t newer_bytes = 0;
  for (const StoredFile& file : contents.entries) {
    newer_bytes += file.bytes;
    if (newer_bytes > max_bytes && (::unlink(file.path.c_str()) == 0 || errno == ENOENT)) {
      ++result.removed;
    } else {
      ++result.kept;
      result.kept_bytes += file.bytes;
    }
  }

  // By writers that did not get the lock.
  const std::size_t counted_meanwhile = std::max(usage.size(), counted_before) - counted_before;
  usage.resize((result.kept_bytes + in_progress_bytes) / kBlockBytes + counted_meanwhile);
  return result;
}

std::optional<Labels> peek_labels(const StoredFile& file) {
  try {
    return decode_header(File(file.path, O_RDONLY).read(kMaxHeaderBytes)).labels;
  } catch (const std::runtime_error&) {
    return std::nullopt;
  }
}

}  // namespace fusejit::cache
