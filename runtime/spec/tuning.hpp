// Tuning files. docs/tuning.md describes the format.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <utility>

#include "runtime/spec/op_spec.hpp"
#include "runtime/spec/target.hpp"

namespace fusejit::detail {

// The choice that the spec's own `launch` makes.
Choice pinned_choice(const OpSpec& spec);

// The op as a config entry, without whatever its kernels do not depend on: its name, its scalars and the sizes of
// its leading and spatial axes. Ops that share kernels therefore share a choice, and stay batch-invariant.
std::string tuning_key(const OpSpec& spec);

class Tuning {
 public:
  // Throws a ConfigError that names the file.
  static Tuning read(const std::filesystem::path& path);

  // An op's own `launch` wins over the file.
  [[nodiscard]] Choice choice_for(const OpSpec& spec, Target target) const;

  void set(const OpSpec& spec, Target target, const Choice& choice);
  [[nodiscard]] std::string text() const;

 private:
  std::map<std::pair<Target, std::string>, Choice> choices_;
};

// Creates the file if it is missing. Throws std::runtime_error if it is of another kind, or cannot be written.
void prepare_tuning_file(const std::filesystem::path& path);

// Changes one op's choice in the file as it is now, and keeps all its other text. Any number of processes may do so at
// once. Throws std::runtime_error, leaving the file as it was.
void store_choice(const std::filesystem::path& path, const OpSpec& spec, Target target, const Choice& choice);

// As in a tuning file.
std::string to_string(const Choice& choice);

}  // namespace fusejit::detail
