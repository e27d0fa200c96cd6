#include "cache/file_lock.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <ctime>
#include <thread>
#include <tuple>
#include <utility>

namespace fusejit::cache {
namespace {

using std::chrono::steady_clock;

constexpr auto kLockPoll = std::chrono::milliseconds(5);
// A younger file is not taken over: its holder may be about to flock it, or be on a host whose flock() is not seen
// here.
constexpr auto kLeastAbandonedAge = std::chrono::milliseconds(2000);

enum class Attempt : std::uint8_t { taken, busy, impossible };

Attempt try_lock(int descriptor) {
  if (::flock(descriptor, LOCK_EX | LOCK_NB) == 0) return Attempt::taken;
  return errno == EWOULDBLOCK || errno == EINTR ? Attempt::busy : Attempt::impossible;
}

// How long a file has stayed as it is, which is how long its lock's holder has made no progress.
class Standstill {
 public:
  steady_clock::duration of(const struct stat& file) {
    const State state(file.st_ino, file.st_ctim.tv_sec, file.st_ctim.tv_nsec);
    if (std::exchange(seen_, state) != state) since_ = steady_clock::now();
    return steady_clock::now() - since_;
  }

 private:
  using State = std::tuple<ino_t, std::time_t, long>;

  State seen_;
  steady_clock::time_point since_ = steady_clock::now();
};

int open_lock(const std::filesystem::path& path, int flags) {
  return ::open(path.c_str(), flags | O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, kFileMode);
}

// The locked descriptor of the file that was `seen` at the path, or -1 unless its holder is known to be dead.
int take_over(const std::filesystem::path& path, const struct stat& seen) {
  const int descriptor = open_lock(path, 0);
  if (descriptor < 0) return -1;
  struct stat opened{};
  // A holder that has just left has unlinked its file.
  if (try_lock(descriptor) == Attempt::taken && ::fstat(descriptor, &opened) == 0 && opened.st_ino == seen.st_ino &&
      opened.st_nlink != 0) {
    ::futimens(descriptor, nullptr);  // others see progress
    return descriptor;
  }
  ::close(descriptor);
  return -1;
}

}  // namespace

bool lock_file(const File& file, std::chrono::milliseconds patience) {
  for (Standstill standstill; true; std::this_thread::sleep_for(kLockPoll)) {
    const Attempt attempt = try_lock(file.descriptor());
    if (attempt != Attempt::busy || standstill.of(file.status()) >= patience) return attempt == Attempt::taken;
  }
}

FileLock::FileLock(std::filesystem::path path, std::chrono::milliseconds patience) : path_(std::move(path)) {
  for (Standstill standstill; true; std::this_thread::sleep_for(kLockPoll)) {
    descriptor_ = open_lock(path_, O_CREAT | O_EXCL);
    if (held()) {
      try_lock(descriptor_);
      return;
    }
    if (errno != EEXIST) {
      failure_ = {errno, std::generic_category()};
      return;
    }
    struct stat seen{};
    ::lstat(path_.c_str(), &seen);  // a file that has just gone counts as a change
    const steady_clock::duration waited = standstill.of(seen);
    if (waited >= std::min(patience, kLeastAbandonedAge)) descriptor_ = take_over(path_, seen);
    if (held()) return;
    if (waited >= patience) {
      failure_ = std::make_error_code(std::errc::timed_out);
      return;
    }
  }
}

FileLock::~FileLock() {
  if (!held()) return;
  ::unlink(path_.c_str());
  ::close(descriptor_);
}

void FileLock::remove_abandoned(const std::filesystem::path& path) {
  const int descriptor = open_lock(path, 0);
  if (descriptor < 0) return;
  if (try_lock(descriptor) != Attempt::busy) ::unlink(path.c_str());
  ::close(descriptor);
}

}  // namespace fusejit::cache
