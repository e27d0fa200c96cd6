#include "cache/file_lock.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <thread>
#include <tuple>
#include <utility>

namespace fusejit::cache {
namespace {

using std::chrono::steady_clock;

constexpr auto kLockPoll = std::chrono::milliseconds(5);

enum class Attempt : std::uint8_t { taken, busy, impossible };

Attempt try_lock(int descriptor) {
  if (::flock(descriptor, LOCK_EX | LOCK_NB) == 0) return Attempt::taken;
  return errno == EWOULDBLOCK || errno == EINTR ? Attempt::busy : Attempt::impossible;
}

// Each holder has a file of its own, but may get the inode of the one before.
auto identity_of(const struct stat& file) { return std::tuple(file.st_ino, file.st_ctim.tv_sec, file.st_ctim.tv_nsec); }

}  // namespace

bool lock_file(const File& file, std::chrono::milliseconds patience) {
  const auto deadline = steady_clock::now() + patience;
  while (true) {
    const Attempt attempt = try_lock(file.descriptor());
    if (attempt != Attempt::busy || steady_clock::now() >= deadline) return attempt == Attempt::taken;
    std::this_thread::sleep_for(kLockPoll);
  }
}

FileLock::FileLock(std::filesystem::path path, std::chrono::milliseconds patience) : path_(std::move(path)) {
  auto deadline = steady_clock::now() + patience;
  for (struct stat awaited{}; true; std::this_thread::sleep_for(kLockPoll)) {
    const int descriptor = ::open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, kFileMode);
    if (descriptor < 0) return;
    const Attempt attempt = try_lock(descriptor);
    struct stat opened{};
    struct stat named{};
    ::fstat(descriptor, &opened);
    // A holder removes the file as it leaves, so a lock counts only on the file that has the name now.
    if (attempt == Attempt::taken && ::stat(path_.c_str(), &named) == 0 && opened.st_ino == named.st_ino) {
      descriptor_ = descriptor;
      return;
    }
    ::close(descriptor);
    if (attempt == Attempt::impossible) {
      ::unlink(path_.c_str());
      return;
    }
    if (identity_of(std::exchange(awaited, opened)) != identity_of(opened)) deadline = steady_clock::now() + patience;
    timed_out_ = steady_clock::now() >= deadline;
    if (timed_out_) return;
  }
}

FileLock::~FileLock() {
  if (!held()) return;
  ::unlink(path_.c_str());
  ::close(descriptor_);
}

}  // namespace fusejit::cache
