#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/spec/json.hpp"

namespace fusejit::detail {

// The bytes of a JSON object that a user keeps. An edit leaves all else as it is: comments, layout, the byte order
// mark and the kind of line end. A `list` is the key of one of the object's own members.
class JsonText {
 public:
  // parse_json() must accept the text, once it is normalized.
  explicit JsonText(std::string bytes);

  [[nodiscard]] const std::string& bytes() const { return bytes_; }

  // Adds the list too, if it is missing.
  void append(std::string_view list, const std::vector<Json>& items);

  // Sets a member that the list's object at `index` already has. Comments in the old value come before the new one.
  void replace(std::string_view list, std::size_t index, std::string_view key, const Json& value);

  // If `newer` differs only by more items at the list's end, takes it over and returns those items as a list's text.
  // This spares parsing all of a long list again.
  std::optional<std::string> catch_up(std::string_view list, const std::string& newer);

 private:
  // Where a list or an object takes more.
  struct End {
    bool is_empty = true;
    std::size_t of_values = 0;    // just after the last one, or else after the opening bracket
    std::size_t of_comments = 0;  // the same, or else just after the last comment that follows
    std::string indent;
  };

  [[nodiscard]] End end_of(std::size_t container, std::string_view usual_indent) const;
  End* end_of_list(std::string_view list);  // null if there is no such list
  void add_lines(End& end, const std::vector<std::string>& lines);

  std::string bytes_;
  std::string_view line_end_;
  // The latest result of end_of_list(), which takes a pass over the whole text.
  std::optional<End> latest_end_;
  std::string latest_list_;
};

}  // namespace fusejit::detail
