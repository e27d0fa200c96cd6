// The files that fetch.py writes: a tensor's bare values, last axis fastest.
#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <string>
#include <vector>

namespace smollm2 {

// The upper half of a float's bits.
using Bf16 = std::uint16_t;

template <class T>
std::vector<T> read_values(const std::filesystem::path& path, std::size_t count) {
  std::vector<T> values(count);
  const auto bytes = static_cast<std::streamsize>(count * sizeof(T));
  std::ifstream file(path, std::ios::binary);
  if (!file.read(reinterpret_cast<char*>(values.data()), bytes) || file.peek() != std::ifstream::traits_type::eof()) {
    throw std::runtime_error(path.string() + " should be a file of " + std::to_string(bytes) + " bytes, from fetch.py");
  }
  return values;
}

}  // namespace smollm2
