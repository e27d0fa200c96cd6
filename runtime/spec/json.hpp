// JSON from files that people write or that may be damaged. Failures are ConfigError.
#pragma once

#include <cstdint>
#include <fusejit/runtime.hpp>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/spec/names.hpp"
#include "runtime/support/errors.hpp"

namespace fusejit::detail {

using Json = nlohmann::json;

inline constexpr std::size_t kMaxJsonDepth = 16;

// Accepts comments. Refuses deep nesting, and a key that occurs twice in one object.
Json parse_json(std::string_view text);

std::string compact(const Json& value);

// An object with each of its members on a line, and each object of a list too, so that it reads and compares well.
std::string lay_out(const Json& root);

// `is 5; it should be <wanted>`.
[[noreturn]] void refuse_value(const Json& value, std::string_view wanted);

void read_value(const Json& value, bool& into);
void read_value(const Json& value, int& into);
void read_value(const Json& value, std::int64_t& into);
void read_value(const Json& value, double& into);
void read_value(const Json& value, std::string& into);
void read_value(const Json& value, Dims& into);

template <class Enum>
  requires std::is_enum_v<Enum>
void read_value(const Json& value, Enum& into) {
  if (!value.is_string()) refuse_value(value, "a name in quotes");
  into = parse_name<Enum>(value.get_ref<const std::string&>());
}

template <class T>
void read_value(const Json& value, std::vector<T>& into) {
  if (!value.is_array()) refuse_value(value, "a list");
  for (const Json& item : value) read_value(item, into.emplace_back());
}

template <class T>
void read_value(const Json& value, std::optional<T>& into) {
  read_value(value, into.emplace());
}

// An object's members, with errors that name the key.
class JsonObject {
 public:
  explicit JsonObject(const Json& value);

  void allow_only(const std::vector<std::string_view>& keys) const;
  [[nodiscard]] std::vector<std::string> keys() const;
  [[nodiscard]] const Json* find(std::string_view key) const;

  // Leaves `into` as it is if the key is absent.
  template <class T>
  void read(std::string_view key, T& into) const {
    if (const Json* value = find(key)) within("key " + in_quotes(key), [&] { read_value(*value, into); });
  }

  template <class T>
  void require(std::string_view key, T& into) const {
    if (find(key) == nullptr) refuse_key(key, "is required");
    read(key, into);
  }

  // Calls `use` with the member object, if there is one.
  template <class Use>
  void enter(std::string_view key, const Use& use) const {
    if (const Json* value = find(key)) within("in " + in_quotes(key), [&] { use(JsonObject(*value)); });
  }

 private:
  const Json& value_;
};

}  // namespace fusejit::detail
