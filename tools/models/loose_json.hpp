// Looks into another program's settings, where nothing is an error.
#pragma once

#include <string>

#include "runtime/spec/json.hpp"

namespace fusejit::tools {

// Null if there is none.
inline detail::Json member(const detail::Json& object, const char* key) {
  return object.is_object() ? object.value(key, detail::Json()) : detail::Json();
}

inline std::string lower_text(const detail::Json& value) {
  return value.is_string() ? detail::lower_case(value.get<std::string>()) : "";
}

// Says that init has no op for a value, with enough of it to find it in the file.
inline std::string no_op_for(std::string_view key, const detail::Json& value) {
  constexpr std::size_t kLongest = 200;
  const std::string text = value.dump(-1, ' ', /*ensure_ascii=*/true);
  return fmt::format("init has no op for \"{}\": {}", key,
                     text.size() > kLongest ? text.substr(0, kLongest) + "..." : text);
}

}  // namespace fusejit::tools
