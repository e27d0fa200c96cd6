#include <doctest/doctest.h>

#include "tests/fuzz/readers.hpp"
#include "tests/kernels/cases.hpp"

namespace fusejit::tests {
namespace {

void mutate(std::string& bytes, Dice& dice) {
  const auto at = static_cast<std::size_t>(dice.between(0, std::ssize(bytes)));
  const auto length = static_cast<std::size_t>(dice.between(0, 12));
  if (dice.one_in(3)) {
    bytes.replace(at, 1, 1, static_cast<char>(dice.between(0, 255)));
  } else if (dice.one_in(2)) {
    bytes.insert(at, dice.pick({"-", "0", "9", "1e999", "99999999999999999999", "4294967296", "[", "null", "\"", "\n",
                                ".5", "/*"}));
  } else if (dice.one_in(2)) {
    bytes.insert(at, bytes.substr(dice.between(0, std::ssize(bytes)), length));
  } else {
    bytes.erase(at, dice.one_in(8) ? std::string::npos : length);
  }
}

}  // namespace

TEST_CASE("readers accept their samples, and refuse or accept any change to them" * doctest::test_suite("fuzz")) {
  Dice dice(1);
  for (const Reader& reader : readers()) {
    CAPTURE(reader.name);
    for (const std::string& sample : reader.samples) CHECK(reader.read(sample));
    int refused = 0;
    for (int round = 0; round < 5000; ++round) {
      std::string bytes = reader.samples[round % reader.samples.size()];
      for (auto changes = dice.between(1, 3); changes > 0; --changes) mutate(bytes, dice);
      refused += reader.read(bytes) ? 0 : 1;
    }
    CHECK(refused > 2500);
  }
}

}  // namespace fusejit::tests
