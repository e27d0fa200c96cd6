#pragma once

#include <cstddef>
#include <functional>

namespace fusejit::detail {

// Runs `work(0)` to `work(count - 1)` on up to `jobs` threads, this one among them; 0 means one for each
// core that the process may use. After a failure nothing new starts, and the exception of the lowest
// index is thrown. No thread outlives the call.
void parallel_for(std::size_t count, int jobs, const std::function<void(std::size_t)>& work);

// While it lives, each parallel_for() that this thread starts calls `check` before the thread takes more work. An
// exception from it counts as that work's failure, which is how Ctrl-C in Python ends a long run of compiles.
class InterruptScope {
 public:
  using Check = void (*)();

  explicit InterruptScope(Check check);
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;
  ~InterruptScope();

 private:
  Check outer_;
};

}  // namespace fusejit::detail
