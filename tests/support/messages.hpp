// Checks of what errors and commands say.
#pragma once

#include <doctest/doctest.h>

#include <initializer_list>
#include <sstream>
#include <string>

#include "tests/support/process.hpp"
#include "tools/commands/commands.hpp"

namespace fusejit::tests {

// Any other exception fails the test.
template <class Expected, class Work>
std::string message_of(const Work& work) {
  try {
    static_cast<void>(work());
  } catch (const Expected& error) {
    return error.what();
  }
  return "(nothing was thrown)";
}

inline void check_says(const std::string& text, std::initializer_list<std::string> parts) {
  for (const std::string& part : parts) {
    CHECK_MESSAGE(text.find(part) != std::string::npos, "`", part, "` is not in: ", text);
  }
}

template <class Expected, class Work>
void check_throws(const Work& work, std::initializer_list<std::string> parts) {
  check_says(message_of<Expected>(work), parts);
}

inline Outcome command(const std::vector<std::string>& arguments) {
  std::ostringstream out;
  std::ostringstream err;
  const int status = tools::run_command_line(arguments, out, err);
  return {status, out.str(), err.str()};
}

inline void check_command(const std::vector<std::string>& arguments, int status,
                          std::initializer_list<std::string> parts) {
  const Outcome outcome = command(arguments);
  CHECK_MESSAGE(outcome.status == status, outcome.out, outcome.err);
  check_says(outcome.out + outcome.err, parts);
}

// `settings` is empty, or ends with a comma.
inline std::string config_with(const std::string& ops, const std::string& settings = "") {
  return R"({"version": 1, )" + settings + R"( "ops": [)" + ops + "]}";
}

// It has one kernel, since its width is odd.
inline std::string one_kernel_op(int width = 1001) {
  return R"({"name": "w)" + std::to_string(width) + R"(", "op": "rms_norm", "dtype": "f16", "shape": [-1, )" +
         std::to_string(width) + "]}";
}

}  // namespace fusejit::tests
