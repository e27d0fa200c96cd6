// The readers of files from outside, as fuzzing targets. Each takes any bytes. It returns whether it accepted
// them, and throws only if it finds a bug.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace fusejit::tests {

struct Reader {
  std::string_view name;
  bool (*read)(std::string_view bytes);
  std::vector<std::string> samples;  // that it accepts
};

std::vector<Reader> readers();

}  // namespace fusejit::tests
