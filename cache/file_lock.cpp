#include "cache/file_lock.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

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

enum class Attempt : std::uint8_t { taken, busy, impossible };

Attempt try_lock(int descriptor) {
  if (::flock(descriptor, LOCK_EX | LOCK_NB) == 0) return Attempt::taken;
  return errno == EWOULDBLOCK || errno == EINTR ? Attempt::busy : Attempt::impossible;
}

// Runs out once a file has stayed as it is for so long, which means that its lock's holder makes no progress.
class Patience {
 public:
  explicit Patience(std::chrono::milliseconds limit) : limit_(limit) {}

  bool has_run_out(const struct stat& file) {
    const State state(file.st_ino, file.st_ctim.tv_sec, file.st_ctim.tv_nsec);
    if (std::exchange(seen_, state) != state) since_ = steady_clock::now();
    return steady_clock::now() - since_ >= limit_;
  }

 private:
  using State = std::tuple<ino_t, std::time_t, long>;

  std::chrono::milliseconds limit_;
  State seen_;
  steady_clock::time_point since_ = steady_clock::now();
};

struct stat status_of(int descriptor) {
  struct stat status{};
  ::fstat(descriptor, &status);
  return status;
}

}  // namespace

bool lock_file(const File& file, std::chrono::milliseconds patience) {
  for (Patience waiting(patience); true; std::this_thread::sleep_for(kLockPoll)) {
    const Attempt attempt = try_lock(file.descriptor());
    if (attempt != Attempt::busy || waiting.has_run_out(status_of(file.descriptor()))) return attempt == Attempt::taken;
  }
}

FileLock::FileLock(std::filesystem::path path, std::chrono::milliseconds patience) : path_(std::move(path)) {
  for (Patience waiting(patience); true; std::this_thread::sleep_for(kLockPoll)) {
    const int descriptor = ::open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, kFileMode);
    if (descriptor < 0) return;
    const Attempt attempt = try_lock(descriptor);
    const struct stat opened = status_of(descriptor);
    struct stat named{};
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
    timed_out_ = waiting.has_run_out(opened);
    if (timed_out_) return;
  }
}

FileLock::~FileLock() {
  if (!held()) return;
  ::unlink(path_.c_str());
  ::close(descriptor_);
}

}  // namespace fusejit::cache
