#include "tests/fuzz/readers.hpp"

#include <sstream>
#include <stdexcept>

#include "cache/digest.hpp"
#include "runtime/planning/render.hpp"
#include "runtime/spec/entry_json.hpp"
#include "runtime/support/text.hpp"
#include "tests/kernels/cases.hpp"
#include "tools/safetensors.hpp"

namespace fusejit::tests {
namespace {

using namespace detail;

bool read_config_bytes(std::string_view bytes) {
  Config config;
  try {
    config = parse_config(normalize_text(bytes), "fuzz.json");
  } catch (const ConfigError&) {
    return false;
  }
  // What is accepted can be planned, and survives being written and read again.
  for (const Entry& entry : config.entries) {
    const auto* spec = std::get_if<OpSpec>(&entry);
    if (spec == nullptr) continue;
    plan_of(*spec, Target{90});
    const Json written = to_entry(*spec);
    if (to_entry(read_op(JsonObject(written))) != written) {
      throw std::logic_error("an entry changed when it was read again");
    }
  }
  return true;
}

bool read_entry_bytes(std::string_view bytes) {
  const auto accepts = [](std::string_view file) {
    try {
      cache::decode_header(file);
      to_binary(cache::decode(file));
      return true;
    } catch (const cache::BadEntry&) {
      return false;
    }
  };
  // With the checksum put right, changes reach the code behind it.
  constexpr std::size_t kChecksumAt = 16;
  constexpr std::size_t kBodyAt = kChecksumAt + cache::kDigestLength + 1;
  if (bytes.size() > kBodyAt) {
    accepts(std::string(bytes).replace(kChecksumAt, cache::kDigestLength, cache::digest(bytes.substr(kBodyAt))));
  }
  return accepts(bytes);
}

bool read_safetensors_bytes(std::string_view bytes) {
  try {
    const tools::SafetensorsReader file(std::make_unique<std::istringstream>(std::string(bytes)), "fuzz");
    for (const std::string_view name : file.names()) {
      if (file.read(std::string(name)).bytes.size() > bytes.size()) {
        throw std::logic_error("a tensor is larger than its file");
      }
    }
    return true;
  } catch (const ConfigError&) {
    return false;
  }
}

std::vector<std::string> sample_configs() {
  std::vector<std::string> samples{R"({"version": 1, "targets": ["sm_90"], "on_miss": "fail", /* all the settings */
    "cache": {"dir": "c", "read_only_dirs": ["r"], "max_bytes": 9},
    "templates": [{"name": "t", "file": "t.cuh", "kernel": "a::b", "parameters": ["T", "N"]}],
    "ops": [{"name": "k", "template": "t", "parameters": {"T": "f16", "N": 4}, "pdl": true}]})"};
  for (const OpSpec& spec : random_specs(48)) {
    samples.push_back(Json{{"version", 1}, {"ops", Json::array({to_entry(spec)})}}.dump());
  }
  return samples;
}

}  // namespace

std::vector<Reader> readers() {
  const Program program{.target = {90}, .entry = "kernel"};
  const Binary binary{.cubin = "code", .symbol = "kernel", .parameter_bytes = {8, 4}, .nvrtc_version = "13.0"};
  return {{"config", read_config_bytes, sample_configs()},
          {"entry", read_entry_bytes, {cache::encode(to_cache_entry(program, Key(program), binary))}},
          {"safetensors",
           read_safetensors_bytes,
           {tools::encode_safetensors({{"x", {DType::f16, {2, 3}}}, {"scale", {DType::f32, {}}}})}}};
}

}  // namespace fusejit::tests
