// A process that uses the library as a server would. On success it prints its counters.
//
//   probe load CONFIG         on the GPU with the ordinal in PROBE_GPU, if that is set
//   probe prewarm CONFIG
//   probe create FIRST_WIDTH  creates 100 ops, one by one
//   probe peak CONFIG         loads it, and prints only the most memory that the process has held, in KiB
//   probe churn FIRST_WIDTH   creates ops without end, in a small cache
//   probe fork CONFIG         prewarms, then loads the config in a forked child
//   probe exit MILLISECONDS   returns from main() while another thread compiles with a static runtime
#include <fmt/core.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <fusejit/fusejit.hpp>
#include <thread>

namespace {

using namespace fusejit;

void create_without_end(const Runtime& runtime, std::int64_t width) {
  for (;; width += 2) static_cast<void>(runtime.create(RmsNorm{.dtype = DType::f16, .shape = {-1, width}}));
}

bool driver_is_loaded() {
  std::FILE* maps = std::fopen("/proc/self/maps", "r");
  if (maps == nullptr) return true;
  std::string text(std::size_t{1} << 20, '\0');
  text.resize(std::fread(text.data(), 1, text.size(), maps));
  std::fclose(maps);
  return text.find("/libcuda.so") != std::string::npos;
}

std::string peak_kibibytes() {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "VmHWM:") continue;
  status >> word;
  return word;
}

int run(const std::string& mode, const std::string& argument) {
  static Runtime runtime;
  if (mode == "churn") create_without_end(Runtime({.max_bytes = 200000}), std::stoi(argument));
  if (mode == "create") {
    for (int i = 0; i < 100; ++i) {
      static_cast<void>(runtime.create(RmsNorm{.dtype = DType::f16, .shape = {-1, std::stoi(argument) + 2 * i}}));
    }
    return 0;
  }
  if (mode == "peak") {
    const Deployment deployment = runtime.load(argument);
    fmt::print("{}\n", peak_kibibytes());
    return 0;
  }
  if (mode == "exit") {
    std::thread([copy = runtime] { create_without_end(copy, 1001); }).detach();
    while (runtime.counters().compiles == 0 && argument != "0") std::this_thread::yield();
    std::this_thread::sleep_for(std::chrono::milliseconds(60 + std::stoi(argument)));
    return 0;
  }
  if (mode != "load") runtime.prewarm(argument);
  if (mode == "fork") {
    if (driver_is_loaded()) throw Error("prewarming loaded the driver");
    if (const pid_t child = ::fork(); child != 0) {
      int status = 0;
      ::waitpid(child, &status, 0);
      return status == 0 ? 0 : 1;
    }
  }
  const char* ordinal = std::getenv("PROBE_GPU");
  if (mode != "prewarm") {
    static_cast<void>(runtime.load(argument, ordinal != nullptr ? primary_context(std::stoi(ordinal)) : nullptr));
  }
  fmt::print("compiles {}, disk hits {}\n", runtime.counters().compiles, runtime.counters().disk_hits);
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return argc == 3 ? run(argv[1], argv[2]) : 2;
  } catch (const std::exception& error) {
    std::fputs(error.what(), stderr);
    return 1;
  }
}
