// The config that FUSEJIT_RECORD names, with an index of what it holds.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "runtime/spec/config.hpp"
#include "runtime/spec/file_turn.hpp"
#include "runtime/spec/json_text.hpp"

namespace fusejit::detail {

// Equal for ops that differ only in their names, or in whether a scalar's default is spelled out.
std::string content_of(const OpSpec& spec);

// The names in a list of entries, and what each stands for.
class NameIndex {
 public:
  // The name of an entry with this content: `wanted`, or its numbered form if another entry has that. Any name will do
  // if `wanted` is empty. Nothing if such an entry has yet to be added.
  [[nodiscard]] std::optional<std::string> find(const std::string& content, const std::string& wanted) const;

  // Returns `wanted`, with a number if that is taken.
  std::string add(const std::string& content, const std::string& wanted);
  void remove(const std::string& name);

  [[nodiscard]] std::size_t size() const { return content_by_name_.size(); }

 private:
  std::map<std::string, std::string> content_by_name_;
  std::map<std::string, std::set<std::string>> names_by_content_;
  std::map<std::string, int> latest_number_;
};

class Record {
 public:
  struct Renaming {
    std::string wanted;
    std::string given;
  };

  explicit Record(std::filesystem::path path) : path_(std::move(path)) {}

  // Writes what the file lacks of these, and returns the names that different entries had taken. It parses only what
  // others have added since the last turn. Throws std::runtime_error, as it does for a file that is not a config.
  std::vector<Renaming> add(const FileTurn& turn, std::span<const Entry> entries, Target target);

  // As of the last turn.
  [[nodiscard]] bool has(const OpSpec& spec) const { return ops_.find(content_of(spec), spec.name).has_value(); }

 private:
  void read(const std::string& bytes);
  void index_ops(const Config& config);

  std::filesystem::path path_;
  std::optional<JsonText> text_;  // what the next four were read from
  std::set<Target> targets_;
  Templates templates_;
  NameIndex template_names_;
  NameIndex ops_;
};

}  // namespace fusejit::detail
