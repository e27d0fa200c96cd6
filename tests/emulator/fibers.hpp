// Runs a kernel on the CPU, each of its threads as a fiber. A misuse that a GPU would punish (a barrier
// that not all reach, a misaligned access, an access before the dependency wait) ends the process.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

namespace emulator {

struct Grid {
  unsigned blocks = 0;
  unsigned threads = 0;
  unsigned shared_bytes = 0;
  unsigned cluster = 1;
  bool cooperative = false;
  int widest_access = 16;  // bytes
};

void run(const Grid& grid, const std::function<void()>& kernel);

// How many accesses of 32 bytes have been made on GPUs that have them.
std::size_t wide_accesses();

// For the running fiber.
int thread_index();
int block_threads();
unsigned block_index();
unsigned grid_blocks();
char* shared_memory();
void* in_cluster_block(void* shared, int rank);

// An asynchronous copy: the bytes read as NaN until the wait.
void hide_until_wait(void* shared, int bytes);
void wait_for_copies();

// Returns the words of all 32 lanes.
const std::uint32_t* exchange_in_warp(std::uint32_t word);
void block_barrier();
void cluster_barrier();
// Reads the word, and lets every other warp run before it returns.
std::uint32_t poll(const std::uint32_t* word);

void wait_for_exactly(const std::uint32_t* counter, std::uint32_t target);

void pass_dependency_wait();
void check_global_access(const void* address, int bytes);

}  // namespace emulator
