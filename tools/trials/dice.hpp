#pragma once

#include <cstdint>
#include <functional>
#include <random>
#include <vector>

#include "runtime/spec/names.hpp"

namespace fusejit::tools {

// The same draws with every standard library.
class Dice {
 public:
  explicit Dice(std::uint64_t seed) : generator_(seed) {}

  std::int64_t between(std::int64_t low, std::int64_t high) {
    return low + static_cast<std::int64_t>(generator_() % (high - low + 1));
  }
  bool one_in(int n) { return between(1, n) == 1; }

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[between(0, std::ssize(choices) - 1)];
  }

  // A value of the enum, from the library's own list, so that a new one is drawn too.
  template <class Enum>
  Enum any(const std::function<bool(Enum)>& wanted = nullptr) {
    std::vector<Enum> values = detail::values_of<Enum>();
    if (wanted) std::erase_if(values, std::not_fn(wanted));
    return values[between(0, std::ssize(values) - 1)];
  }

 private:
  std::mt19937_64 generator_;
};

}  // namespace fusejit::tools
