// The ops that the kernel tests run.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <random>
#include <vector>

#include "runtime/spec/op_spec.hpp"

namespace fusejit::tests {

using detail::OpSpec;

inline constexpr int kEmulatedRandomSpecs = 16;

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

std::filesystem::path source_path(const char* relative);
std::vector<OpSpec> specs_in(const std::filesystem::path& config);

// Those of cases.json.
const std::vector<OpSpec>& named_specs();
const OpSpec& named_spec(std::string_view name);

// Valid mixes of options. A longer list starts with the shorter one.
std::vector<OpSpec> random_specs(int count);

// A plain f32 op for each activation.
std::vector<OpSpec> activation_specs();

// Every op whose kernels are compiled for the CPU.
std::vector<OpSpec> emulated_specs();

}  // namespace fusejit::tests
