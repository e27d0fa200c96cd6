#include "tools/safetensors.hpp"

#include <algorithm>
#include <bit>
#include <fstream>
#include <utility>

#include "runtime/spec/json.hpp"
#include "runtime/spec/shapes.hpp"

namespace fusejit::tools {
namespace {

using detail::in_quotes;
using detail::within;

static_assert(std::endian::native == std::endian::little, "the format is little-endian");

constexpr std::int64_t kLengthBytes = 8;

std::string_view name_in_file(DType dtype) { return detail::foreign_names(dtype).safetensors; }

std::unique_ptr<std::istream> open_file(const std::filesystem::path& path) {
  std::error_code error;
  if (!std::filesystem::is_regular_file(path, error)) {
    throw ConfigError(
        fmt::format("cannot open {}: {}", path.string(), error ? error.message() : "it is not a regular file"));
  }
  auto stream = std::make_unique<std::ifstream>(path, std::ios::binary);
  if (!*stream) {
    throw ConfigError(fmt::format("cannot open {}: {}", path.string(), std::generic_category().message(errno)));
  }
  return stream;
}

}  // namespace

SafetensorsReader::SafetensorsReader(const std::filesystem::path& path)
    : SafetensorsReader(open_file(path), path.string()) {}

SafetensorsReader::SafetensorsReader(std::unique_ptr<std::istream> stream, std::string label)
    : stream_(std::move(stream)), label_(std::move(label)) {
  try {
    read_header();
  } catch (const ConfigError& error) {
    throw ConfigError(fmt::format("{}: is damaged or not a safetensors file: {}. Download it or save it again", label_,
                                  error.what()));
  }
}

void SafetensorsReader::read_header() {
  const std::int64_t file_bytes = stream_->seekg(0, std::ios::end).tellg();
  std::uint64_t header_bytes = 0;
  if (!stream_->seekg(0).read(reinterpret_cast<char*>(&header_bytes), kLengthBytes)) {
    throw ConfigError("it is shorter than 8 bytes");
  }
  if (header_bytes > kMaxHeaderBytes) {
    throw ConfigError(fmt::format("it claims a header of {} bytes, and the format allows 100 MB", header_bytes));
  }
  if (std::cmp_greater(header_bytes, file_bytes - kLengthBytes)) throw ConfigError("it ends inside its header");
  std::string text(header_bytes, '\0');
  if (!stream_->read(text.data(), std::ssize(text))) throw ConfigError("its header cannot be read");
  data_start_ = kLengthBytes + std::ssize(text);

  const detail::Json header = detail::parse_json(text);
  const detail::JsonObject root(header);
  for (const std::string& name : root.keys()) {
    if (name == "__metadata__") continue;
    root.enter(name, [&](const detail::JsonObject& entry) {
      Item& item = items_[name];
      entry.require("dtype", item.dtype);
      entry.require("shape", item.shape);
      entry.require("data_offsets", item.offsets);
      if (item.offsets.size() != 2 || item.offsets[0] < 0 || item.offsets[1] < item.offsets[0]) {
        detail::refuse_key("data_offsets", "should be a start and an end");
      }
      if (item.offsets[1] > file_bytes - data_start_) throw ConfigError("the file ends before this tensor does");
    });
  }
}

std::vector<std::string_view> SafetensorsReader::names() const {
  std::vector<std::string_view> all;
  all.reserve(items_.size());
  for (const auto& item : items_) all.emplace_back(item.first);
  return all;
}

HostTensor SafetensorsReader::read(const std::string& name, DType expected) const {
  return within(fmt::format("{}: tensor {}", label_, in_quotes(name)), [&] {
    const Item& item = items_.at(name);
    const std::vector<DType> dtypes = detail::values_of<DType>();
    const bool untyped = item.dtype == "U8" && detail::is_small_float(expected);
    const auto known = std::ranges::find(dtypes, untyped ? name_in_file(expected) : item.dtype, name_in_file);
    if (known == dtypes.end()) {
      throw ConfigError(fmt::format("has dtype {}; convert it to the op's", in_quotes(item.dtype)));
    }
    if (item.shape.size() > Dims::kMaxRank) throw ConfigError("has more than 8 axes");
    const DType dtype = *known;
    Dims shape(item.shape);
    // The file's shape counts values, and a tensor's counts elements.
    const int values = untyped ? 1 : detail::values_in_element(dtype);
    const std::int64_t bytes = item.offsets[1] - item.offsets[0];
    if (std::ranges::any_of(shape, [](std::int64_t size) { return size < 0; }) ||
        detail::product(shape) * static_cast<std::int64_t>(size_of(dtype)) != bytes * values) {
      throw ConfigError(fmt::format("is damaged: {} bytes are not {} of shape {}. Save the file again", bytes,
                                    item.dtype, detail::to_string(shape)));
    }
    if (values > 1) {
      if (shape[shape.rank() - 1] % values != 0) throw ConfigError("has rows that are not whole bytes");
      shape[shape.rank() - 1] /= values;
    }
    HostTensor tensor(dtype, shape);
    if (!stream_->seekg(data_start_ + item.offsets[0]).read(tensor.bytes.data(), bytes)) {
      throw ConfigError("cannot be read");
    }
    return tensor;
  });
}

std::string encode_safetensors(const std::map<std::string, HostTensor>& tensors) {
  detail::Json header = detail::Json::object();
  std::string data;
  // Wider elements first, which keeps every tensor aligned without gaps.
  for (const std::size_t size : {8, 4, 2, 1}) {
    for (const auto& [name, tensor] : tensors) {
      if (size_of(tensor.dtype) != size) continue;
      std::vector shape(tensor.shape.begin(), tensor.shape.end());
      if (!shape.empty()) shape.back() *= detail::values_in_element(tensor.dtype);
      header[name] = {{"dtype", name_in_file(tensor.dtype)},
                      {"shape", shape},
                      {"data_offsets", {data.size(), data.size() + tensor.bytes.size()}}};
      data += tensor.bytes;
    }
  }
  std::string text = header.dump();
  text.append(-text.size() % kLengthBytes, ' ');
  const std::uint64_t length = text.size();
  return std::string(reinterpret_cast<const char*>(&length), kLengthBytes) + text + data;
}

}  // namespace fusejit::tools
