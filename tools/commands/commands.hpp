// The subcommands of `fusejit`. Each returns an exit status, or throws.
#pragma once

#include <cstdint>
#include <fusejit/runtime.hpp>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

namespace fusejit::tools {

inline constexpr int kDone = 0;
inline constexpr int kFailed = 1;
inline constexpr int kBadUsage = 2;

// The flags of all subcommands.
struct Flags {
  std::string config;
  std::vector<std::string> ops;
  std::vector<std::string> sample_ops;  // of the self-test, and not of the config
  std::vector<std::string> targets;
  std::optional<std::string> cache_dir;
  std::optional<std::int64_t> max_bytes;
  std::string input;
  std::string output;
  std::string expect;
  std::string dtype;
  std::int64_t dynamic_size = 64;
  std::int64_t keys = 512;
  std::uint64_t seed = 0;
  int jobs = 0;
  bool check = false;
  bool json = false;
  bool reference = false;
  bool self_test = false;

  [[nodiscard]] RuntimeOptions runtime_options() const;
};

struct Console {
  std::ostream& out;
  std::ostream& err;
};

int prewarm_command(const Flags& flags, Console console);
int run_command(const Flags& flags, Console console);
int bench_command(const Flags& flags, Console console);
int tune_command(const Flags& flags, Console console);
int init_command(const Flags& flags, Console console);
int explain_command(const Flags& flags, Console console);
int cache_list_command(const Flags& flags, Console console);
int cache_verify_command(const Flags& flags, Console console);
int cache_prune_command(const Flags& flags, Console console);
int doctor_command(const Flags& flags, Console console);

// Part of the doctor: puts the sample of ops, or those that the flags pick, through the trials on the current GPU.
int self_test_command(const Flags& flags, Console console);

// `arguments` leaves out the program's name. Throws nothing.
int run_command_line(std::vector<std::string> arguments, std::ostream& out, std::ostream& err);

}  // namespace fusejit::tools
