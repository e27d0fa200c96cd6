#pragma once

#include <sys/types.h>

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "tests/support/scratch.hpp"

namespace fusejit::tests {

using Environment = std::map<std::string, std::string>;

struct Outcome {
  int status = 0;  // the exit status, or 128 plus the signal
  std::string out;
  std::string err;
};

// A run of tests/process/probe.cpp, with `environment` over this process's. Destruction kills it.
class Probe {
 public:
  Probe(std::vector<std::string> arguments, const Environment& environment);
  Probe(const Probe&) = delete;
  Probe& operator=(const Probe&) = delete;
  ~Probe();

  void signal(int number) const;
  Outcome wait();

 private:
  TempDir output_;
  pid_t pid_ = 0;
};

// Polls for up to a minute.
bool eventually(const std::function<bool()>& condition);

}  // namespace fusejit::tests
