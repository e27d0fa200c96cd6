// A model's folder: config.json, and model.safetensors in bf16.
#pragma once

#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "gpu.hpp"

namespace smollm2 {

inline std::ifstream open_file(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error("cannot open " + path.string());
  return file;
}

class Checkpoint {
 public:
  // The file is the header's length in 8 bytes, the header in JSON, and then the tensors.
  explicit Checkpoint(const std::filesystem::path& folder)
      : config(nlohmann::json::parse(open_file(folder / "config.json"))),
        file_(open_file(folder / "model.safetensors")),
        file_bytes_(std::filesystem::file_size(folder / "model.safetensors")) {
    std::uint64_t header_bytes = 0;
    std::ranges::copy(read(0, sizeof header_bytes), reinterpret_cast<char*>(&header_bytes));
    header_ = nlohmann::json::parse(read(sizeof header_bytes, header_bytes));
    data_start_ = sizeof header_bytes + header_bytes;
  }

  [[nodiscard]] bool has(const std::string& name) const { return header_.contains(name); }

  // To the GPU, just as the file has it.
  fusejit::Tensor load(const Gpu& gpu, const std::string& name) {
    if (!has(name) || header_[name].at("dtype") != "BF16") throw std::runtime_error("the model has no bf16 " + name);
    fusejit::Dims shape;
    std::uint64_t bytes = 2;
    for (const std::int64_t size : header_[name].at("shape")) {
      shape.push_back(size);
      bytes *= size;
    }
    const std::vector<char> values =
        read(data_start_ + header_[name].at("data_offsets").at(0).get<std::uint64_t>(), bytes);
    const fusejit::Tensor tensor = gpu.allocate(fusejit::DType::bf16, shape);
    gpu.upload(tensor, values);
    return tensor;
  }

  const nlohmann::json config;

 private:
  std::vector<char> read(std::uint64_t first, std::uint64_t count) {
    if (first > file_bytes_ || count > file_bytes_ - first) throw std::runtime_error("model.safetensors is cut short");
    std::vector<char> bytes(count);
    file_.seekg(static_cast<std::streamoff>(first)).read(bytes.data(), static_cast<std::streamsize>(count));
    if (!file_) throw std::runtime_error("cannot read model.safetensors");
    return bytes;
  }

  std::ifstream file_;
  std::uint64_t file_bytes_;
  nlohmann::json header_;
  std::uint64_t data_start_ = 0;
};

}  // namespace smollm2
