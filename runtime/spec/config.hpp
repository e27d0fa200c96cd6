// A deployment config. docs/config.md describes the format.
#pragma once

#include <cstddef>
#include <filesystem>
#include <fusejit/runtime.hpp>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "runtime/spec/kernel_spec.hpp"
#include "runtime/spec/op_spec.hpp"
#include "runtime/spec/target.hpp"

namespace fusejit::detail {

inline constexpr int kConfigVersion = 1;
inline constexpr std::size_t kMaxConfigBytes = std::size_t{4} << 20;
inline constexpr std::size_t kMaxOps = 10000;

using Entry = std::variant<OpSpec, KernelRequest>;

const std::string& entry_name(const Entry& entry);
std::string describe(const Entry& entry);

struct Config {
  std::filesystem::path path;
  std::vector<Entry> entries;
  std::vector<Target> targets;
  Templates templates;
  RuntimeOptions settings;

  // Throws a ConfigError that suggests the nearest name.
  [[nodiscard]] const Entry& entry(std::string_view name) const;
};

// Checks everything that can be checked without compiling. A ConfigError names the file, the op and the
// key. Entries may also use the templates in `registered`.
Config read_config(const std::filesystem::path& path, const Templates& registered = {});
Config parse_config(std::string_view text, const std::filesystem::path& path, const Templates& registered = {});

// One entry of "ops", for a built-in op. It needs no name.
OpSpec parse_op(std::string_view text);

}  // namespace fusejit::detail
