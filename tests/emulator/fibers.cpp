// This file is built without sanitizers, because it moves between stacks; it tells ASan when it does.
#include "tests/emulator/fibers.hpp"

#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): ASan's interface, where it is linked
extern "C" {
[[gnu::weak]] void __sanitizer_start_switch_fiber(void** fake_stack, const void* bottom, std::size_t size);
[[gnu::weak]] void __sanitizer_finish_switch_fiber(void* fake_stack, const void** old_bottom, std::size_t* old_size);
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace emulator {
namespace {

constexpr unsigned kWarp = 32;
constexpr std::size_t kMostExchangedBytes = 48;
constexpr std::size_t kStackBytes = 256 << 10;
constexpr std::uint32_t kLateRounds = 16;
constexpr std::uint32_t kMostRounds = 100000;  // ends a poll for what never comes

[[noreturn]] void fail(const char* fault) {
  std::fprintf(stderr, "emulator: %s\n", fault);
  std::abort();
}

// swapcontext() would make a system call at each of millions of switches.
struct Context {
  std::array<void*, 5> registers{};
  const void* stack = nullptr;
  std::size_t stack_bytes = 0;
  void* fake_stack = nullptr;
};

struct Warp {
  std::uint32_t arrivals = 0;
  alignas(8) std::array<std::array<char, kWarp * kMostExchangedBytes>, 2> values;
};

struct PendingCopy {
  void* to;
  std::string data;
  unsigned group = 0;

  // Takes what was copied out of shared memory again.
  PendingCopy(void* shared, int bytes) : to(shared), data(static_cast<char*>(shared), bytes) {
    std::memset(shared, -1, bytes);
  }
  void land() const { std::memcpy(to, data.data(), data.size()); }
};

struct Signal {
  std::uint32_t parties = 0;
  std::uint32_t arrivals = 0;
  std::size_t announced_bytes = 0;
  std::vector<PendingCopy> copies{};
};

struct Block {
  unsigned index = 0;
  unsigned running = 0;
  std::uint32_t arrivals = 0;
  std::uint32_t cluster_arrivals = 0;  // counted in the cluster's first block
  std::uint32_t first_warps_arrivals = 0;
  std::vector<char> shared;
  std::vector<Warp> warps;
  std::map<const void*, Signal> signals{};
};

struct Fiber {
  Context context;
  ucontext_t* start = nullptr;  // until it has run once
  Block* block = nullptr;
  unsigned thread = 0;
  const std::uint32_t* awaited = nullptr;
  std::uint32_t target = 0;
  bool done = false;
  bool past_dependency_wait = false;
  bool reads_early = false;
  unsigned copy_groups = 0;
  std::vector<PendingCopy> copies{};
};

struct Machine {
  Grid grid;
  std::size_t wide_accesses = 0;
  const std::function<void()>* kernel = nullptr;
  std::vector<Fiber*> fibers;  // kept for later launches
  Context scheduler;
  Fiber* current = nullptr;
  bool backwards = false;
  std::uint32_t rounds = 0;  // in which each warp has had a turn
};

Machine& machine() {
  static auto& instance = *new Machine;
  return instance;
}

Fiber& self() { return *machine().current; }

void arrive_on_stack(Context& own) {
  if (__sanitizer_finish_switch_fiber == nullptr) return;
  Context& scheduler = machine().scheduler;
  const bool from_scheduler = &own != &scheduler;
  __sanitizer_finish_switch_fiber(own.fake_stack, from_scheduler ? &scheduler.stack : nullptr,
                                  from_scheduler ? &scheduler.stack_bytes : nullptr);
}

[[gnu::noinline]] void jump(Context& to, const ucontext_t* start) {
  if (start != nullptr) setcontext(start);
  __builtin_longjmp(to.registers.data(), 1);
}

[[gnu::noinline]] void switch_context(Context& from, Context& to, const ucontext_t* start = nullptr) {
  if (__sanitizer_start_switch_fiber != nullptr) {
    __sanitizer_start_switch_fiber(&from.fake_stack, to.stack, to.stack_bytes);
  }
  if (__builtin_setjmp(from.registers.data()) == 0) jump(to, start);
  arrive_on_stack(from);
}

void fiber_main() {
  arrive_on_stack(self().context);
  self().start = nullptr;
  while (true) {
    (*machine().kernel)();
    if (!self().copies.empty()) fail("a thread exits with copies in flight");
    self().done = true;
    // Freed at once, so that ASan sees a peer that uses it too late.
    if (--self().block->running == 0) self().block->shared = std::vector<char>();
    switch_context(self().context, machine().scheduler);
  }
}

Fiber* make_fiber() {
  void* stack = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (stack == MAP_FAILED) fail("no memory for a stack");
  auto* start = static_cast<ucontext_t*>(stack);  // at the far end from where the stack begins
  getcontext(start);
  start->uc_stack = {.ss_sp = stack, .ss_flags = 0, .ss_size = kStackBytes};
  makecontext(start, fiber_main, 0);
  return new Fiber{.context = {.stack = stack, .stack_bytes = kStackBytes}, .start = start};
}

void wait_until(const std::uint32_t* counter, std::uint32_t target) {
  self().awaited = counter;
  self().target = target;
  if (*counter < target) switch_context(self().context, machine().scheduler);
  self().awaited = nullptr;
}

void yield() { wait_until(&machine().rounds, machine().rounds + 1); }

void barrier(std::uint32_t& arrivals, unsigned parties) { wait_until(&arrivals, (arrivals++ / parties + 1) * parties); }

Block* first_of_cluster() { return self().block - self().block->index % machine().grid.cluster; }

// Runs one warp as far ahead of the others as it can go, which is what shows a missing barrier.
bool advance_warp(std::size_t warp) {
  Machine& m = machine();
  bool advanced = false;
  for (bool again = true; again;) {
    again = false;
    for (unsigned lane = 0; lane < kWarp; ++lane) {
      Fiber& fiber = *m.fibers[warp * kWarp + lane];
      if (fiber.done || (fiber.awaited != nullptr && *fiber.awaited < fiber.target)) continue;
      m.current = &fiber;
      switch_context(m.scheduler, fiber.context, fiber.start);
      advanced = again = true;
    }
  }
  return advanced;
}

void run_together(unsigned first_block, unsigned count) {
  Machine& m = machine();
  const std::size_t threads = std::size_t{count} * m.grid.threads;
  std::vector<Block> blocks(count);
  for (unsigned i = 0; i < count; ++i) {
    blocks[i] = {.index = first_block + i,
                 .running = m.grid.threads,
                 .shared = std::vector<char>(m.grid.shared_bytes, -1),
                 .warps = std::vector<Warp>(m.grid.threads / kWarp)};
  }
  while (m.fibers.size() < threads) m.fibers.push_back(make_fiber());
  for (std::size_t i = 0; i < threads; ++i) {
    Fiber& fiber = *m.fibers[i];
    fiber = {.context = fiber.context,
             .start = fiber.start,
             .block = &blocks[i / m.grid.threads],
             .thread = static_cast<unsigned>(i % m.grid.threads)};
  }

  const std::size_t warps = threads / kWarp;
  m.rounds = 0;
  for (bool advanced = true; advanced && m.rounds < kMostRounds; ++m.rounds) {
    advanced = false;
    for (std::size_t i = 0; i < warps; ++i) advanced = advance_warp(m.backwards ? warps - 1 - i : i) || advanced;
  }
  if (std::ranges::any_of(blocks, [](const Block& block) { return block.running > 0; })) {
    fail("threads wait for others that never come");
  }
}

}  // namespace

void run(const Grid& grid, const std::function<void()>& kernel) {
  static std::mutex one_at_a_time;
  const std::scoped_lock lock(one_at_a_time);
  if (grid.threads % kWarp != 0 || grid.blocks % grid.cluster != 0) fail("the grid is not whole warps and clusters");
  Machine& m = machine();
  m.grid = grid;
  m.kernel = &kernel;
  m.backwards = !m.backwards;
  const unsigned together = grid.cooperative ? grid.blocks : grid.cluster;
  for (unsigned done = 0; done < grid.blocks; done += together) {
    run_together(m.backwards ? grid.blocks - together - done : done, together);
  }
}

int thread_index() { return static_cast<int>(self().thread); }
int block_threads() { return static_cast<int>(machine().grid.threads); }
unsigned block_index() { return self().block->index; }
unsigned grid_blocks() { return machine().grid.blocks; }
char* shared_memory() { return self().block->shared.data(); }

void* in_cluster_block(void* shared, int rank) {
  if (std::cmp_greater_equal(rank, machine().grid.cluster)) fail("there is no such block in the cluster");
  Block& peer = first_of_cluster()[rank];
  if (peer.running == 0) fail("a block uses the shared memory of one that has exited");
  return peer.shared.data() + (static_cast<char*>(shared) - shared_memory());
}

void hide_until_wait(void* shared, int bytes) { self().copies.emplace_back(shared, bytes).group = self().copy_groups; }
void end_copy_group() { ++self().copy_groups; }

void wait_for_groups_but(unsigned latest) {
  std::erase_if(self().copies, [&](const PendingCopy& copy) {
    const bool lands = copy.group + latest < self().copy_groups;
    if (lands) copy.land();
    return lands;
  });
}

void wait_for_copies() {
  end_copy_group();
  wait_for_groups_but(0);
}

void open_signal(const void* signal, int parties) { self().block->signals[signal].parties = parties; }

void arrive(const void* signal, int announced_bytes) {
  Signal& state = self().block->signals.at(signal);
  ++state.arrivals;
  state.announced_bytes += announced_bytes;
}

void hide_until_round(void* shared, int bytes, const void* signal) {
  self().block->signals.at(signal).copies.emplace_back(shared, bytes);
}

void wait_for_round(const void* signal, unsigned round) {
  Signal& state = self().block->signals.at(signal);
  if (state.arrivals < round * state.parties) fail("a thread waits for a round before the one before has ended");
  wait_until(&state.arrivals, (round + 1) * state.parties);
  if (state.arrivals >= (round + 2) * state.parties) fail("a thread misses a round of a signal");
  for (const PendingCopy& copy : std::exchange(state.copies, {})) {
    copy.land();
    state.announced_bytes -= copy.data.size();
  }
  if (state.announced_bytes != 0) fail("other bytes are copied than were announced");
}

const void* exchange_in_warp(const void* value, std::size_t bytes) {
  Warp& warp = self().block->warps[self().thread / kWarp];
  char* const values = warp.values[warp.arrivals / kWarp % 2].data();
  std::memcpy(values + self().thread % kWarp * bytes, value, bytes);
  barrier(warp.arrivals, kWarp);
  return values;
}

void multiply_add(float* sums, const float* own) {
  using Own = std::array<std::array<float, 4>, 3>;
  const auto* lanes = static_cast<const Own*>(exchange_in_warp(own, sizeof(Own)));
  const unsigned lane = self().thread % kWarp;
  for (unsigned i = 0; i < 4; ++i) {
    const Own* row = lanes + lane / 4 * 4;
    const Own* column = lanes + (lane % 4 * 2 + i % 2) * 4;
    double sum = sums[i];
    for (unsigned k = 0; k < 16; ++k) sum += double{row[k / 4][i / 2][k % 4]} * column[k / 4][2][k % 4];
    sums[i] = static_cast<float>(sum);
  }
}

void block_barrier() { barrier(self().block->arrivals, machine().grid.threads); }
void barrier_of_first(unsigned threads) { barrier(self().block->first_warps_arrivals, threads); }
void cluster_barrier() {
  barrier(first_of_cluster()->cluster_arrivals, machine().grid.threads * machine().grid.cluster);
}

std::uint32_t poll(const std::uint32_t* word) {
  if (!machine().grid.cooperative) fail("blocks wait for each other outside a cooperative launch");
  check_global_access(word, sizeof *word);
  const std::uint32_t seen = *word;
  yield();
  return seen;
}

void wait_for_exactly(const std::uint32_t* counter, std::uint32_t target) {
  wait_until(counter, target);
  if (*counter != target) fail("more bytes arrive than a block expects");
}

// Every other block of a cooperative launch starts late, which is what shows a use of scratch memory before its setup.
void pass_dependency_wait() {
  const bool late = machine().grid.cooperative && (block_index() % 2 == 0) == machine().backwards;
  while (late && machine().rounds < kLateRounds) yield();
  self().past_dependency_wait = true;
}

void allow_early_reads(bool allowed) { self().reads_early = allowed; }

void check_global_access(const void* address, int bytes) {
  if (!self().past_dependency_wait && !self().reads_early) fail("global memory is touched before the dependency wait");
  const int at_once = std::min(bytes, machine().grid.widest_access);
  if (reinterpret_cast<std::uintptr_t>(address) % at_once != 0) fail("an access is misaligned");
  if (at_once == 32) ++machine().wide_accesses;
}

std::size_t wide_accesses() { return machine().wide_accesses; }

}  // namespace emulator
