// Hugging Face's safetensors format: the length of a JSON header as 8 bytes, the header, then the data.
// Failures of reading are ConfigError.
#pragma once

#include <cstdint>
#include <filesystem>
#include <istream>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tools/reference/host_tensor.hpp"

namespace fusejit::tools {

// Reads a tensor only when asked, so the file may be a whole model, with tensors of any other dtype.
class SafetensorsReader {
 public:
  static constexpr std::uint64_t kMaxHeaderBytes = 100'000'000;  // the format's own limit

  explicit SafetensorsReader(const std::filesystem::path& path);
  SafetensorsReader(std::unique_ptr<std::istream> stream, std::string label);

  [[nodiscard]] const std::string& label() const { return label_; }
  [[nodiscard]] std::vector<std::string_view> names() const;
  [[nodiscard]] bool contains(const std::string& name) const { return items_.contains(name); }
  // Many writers store fp8 and fp4 as plain bytes. Those are read as `expected`, if that is such a type.
  [[nodiscard]] HostTensor read(const std::string& name, DType expected = DType::f32) const;

 private:
  struct Item {
    std::string dtype;
    std::vector<std::int64_t> shape;
    std::vector<std::int64_t> offsets;
  };

  void read_header();

  std::unique_ptr<std::istream> stream_;
  std::string label_;
  std::int64_t data_start_ = 0;
  std::map<std::string, Item> items_;
};

std::string encode_safetensors(const std::map<std::string, HostTensor>& tensors);

}  // namespace fusejit::tools
