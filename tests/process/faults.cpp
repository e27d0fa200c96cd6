// The linker sends the library's calls of these four functions here. FAULT=<function>:<errno> makes one fail.
// With RACY_APPENDS, an append goes to where the file ended a while ago, as on NFS.
#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <string>

namespace {

bool fails(const std::string& function) {
  const char* fault = std::getenv("FAULT");
  if (fault == nullptr || !std::string_view(fault).starts_with(function + ":")) return false;
  errno = std::stoi(fault + function.size() + 1);
  return true;
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the linker's names
extern "C" {
ssize_t __real_write(int descriptor, const void* bytes, size_t count);
int __real_close(int descriptor);
int __real_rename(const char* from, const char* to);
int __real_flock(int descriptor, int operation);

// As on a disk that fills up: part of a write lands, and the rest fails.
ssize_t __wrap_write(int descriptor, const void* bytes, size_t count) {
  constexpr size_t kRoom = 100;
  if (const int flags = ::fcntl(descriptor, F_GETFL);
      (flags & O_APPEND) != 0 && std::getenv("RACY_APPENDS") != nullptr) {
    ::fcntl(descriptor, F_SETFL, flags & ~O_APPEND);
    ::lseek(descriptor, 0, SEEK_END);
    ::usleep(20000);
  }
  if (::lseek(descriptor, 0, SEEK_CUR) > 0 && fails("write")) return -1;
  return __real_write(descriptor, bytes, count > kRoom ? kRoom + (count - kRoom) / 2 : count);
}

int __wrap_close(int descriptor) {
  const bool written = (::fcntl(descriptor, F_GETFL) & O_ACCMODE) == O_WRONLY;
  const int result = __real_close(descriptor);
  return written && fails("close") ? -1 : result;
}

int __wrap_rename(const char* from, const char* to) { return fails("rename") ? -1 : __real_rename(from, to); }
int __wrap_flock(int descriptor, int operation) { return fails("flock") ? -1 : __real_flock(descriptor, operation); }
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
