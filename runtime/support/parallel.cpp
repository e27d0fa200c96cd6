#include "runtime/support/parallel.hpp"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

namespace fusejit::detail {
namespace {

thread_local InterruptScope::Check interrupt_check = nullptr;

int usable_cores() {
  cpu_set_t cores;
  return ::sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

}  // namespace

InterruptScope::InterruptScope(Check check) : outer_(std::exchange(interrupt_check, check)) {}
InterruptScope::~InterruptScope() { interrupt_check = outer_; }

void parallel_for(std::size_t count, int jobs, const std::function<void(std::size_t)>& work) {
  std::vector<std::exception_ptr> failures(count);
  std::atomic<std::size_t> next = 0;
  const auto drain = [&] {
    for (std::size_t i = next++; i < count; i = next++) {
      try {
        if (interrupt_check != nullptr) interrupt_check();
        work(i);
      } catch (...) {
        failures[i] = std::current_exception();
        next = count;
      }
    }
  };

  std::vector<std::jthread> helpers;
  const std::size_t threads = std::min<std::size_t>(count, jobs > 0 ? jobs : usable_cores());
  try {
    while (helpers.size() + 1 < threads) helpers.emplace_back(drain);
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): at a thread limit, fewer do the work
  }
  drain();
  helpers.clear();
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

}  // namespace fusejit::detail
