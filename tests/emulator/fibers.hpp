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
void end_copy_group();
void wait_for_groups_but(unsigned latest);
void wait_for_copies();

// The copy engine's signals. The bytes of a copy read as NaN until a thread has waited for its round.
void open_signal(const void* signal, int parties);
void arrive(const void* signal, int announced_bytes);
void hide_until_round(void* shared, int bytes, const void* signal);
void wait_for_round(const void* signal, unsigned round);

// Returns the values of all 32 lanes, of up to 48 bytes each.
const void* exchange_in_warp(const void* value, std::size_t bytes);
// The tensor cores' product, which is here so that it is optimized. `own` has the lane's 4 values of the upper half of
// a, 4 of the lower half, and 4 of b.
void multiply_add(float* sums, const float* own);
void block_barrier();
void barrier_of_first(unsigned threads);
void cluster_barrier();
// Reads the word, and lets every other warp run before it returns.
std::uint32_t poll(const std::uint32_t* word);

void wait_for_exactly(const std::uint32_t* counter, std::uint32_t target);

void pass_dependency_wait();
void allow_early_reads(bool allowed);
void check_global_access(const void* address, int bytes);

}  // namespace emulator
