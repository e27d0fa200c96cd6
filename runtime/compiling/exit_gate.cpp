#include "runtime/compiling/exit_gate.hpp"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <fusejit/error.hpp>
#include <thread>

namespace fusejit::detail {
namespace {

constexpr auto kExitPatience = std::chrono::seconds(5);

// Atomics, because they need no destructor and survive a fork.
std::atomic<int> passes = 0;
std::atomic<pid_t> exiting_thread = 0;

// glibc has gettid() only from 2.30 on, and the wheel is for 2.28.
pid_t thread_id() { return static_cast<pid_t>(::syscall(SYS_gettid)); }

void close_gate() {
  exiting_thread = thread_id();
  while (passes > 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

// NVRTC registers destructors as it compiles, and exit() runs the latest first, so a handler of ours cannot
// be sure to precede them. The exiting thread's thread-local destructors do. This one is made on the thread
// that loads the library; any thread but the main one may end without the process ending.
struct MainThreadWatch {
  MainThreadWatch() {
    ::pthread_atfork(nullptr, nullptr, [] { passes = 0; });
  }
  MainThreadWatch(const MainThreadWatch&) = delete;
  MainThreadWatch& operator=(const MainThreadWatch&) = delete;
  ~MainThreadWatch() {
    if (thread_id() == ::getpid()) close_gate();
  }
};

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): the lambda is noexcept
[[maybe_unused]] const bool kWatching = []() noexcept {
  thread_local const MainThreadWatch watch;
  return true;
}();

}  // namespace

CompilePass::CompilePass() {
  ++passes;
  if (const pid_t exiting = exiting_thread; exiting == 0 || exiting == thread_id()) return;
  --passes;
  std::this_thread::sleep_for(kExitPatience);
  throw CompileError("the process is exiting");
}

CompilePass::~CompilePass() {
  // For exit() on other threads. By the end of the first compile, NVRTC has registered what it commonly uses.
  [[maybe_unused]] static const int registered = std::atexit(close_gate);
  --passes;
}

}  // namespace fusejit::detail
