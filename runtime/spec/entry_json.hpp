// The entries of a config's "ops" and "templates", to and from JSON.
#pragma once

#include <filesystem>

#include "runtime/spec/fields.hpp"
#include "runtime/spec/json.hpp"
#include "runtime/spec/kernel_spec.hpp"
#include "runtime/spec/op_spec.hpp"
#include "runtime/spec/quant.hpp"

namespace fusejit::detail {

OpSpec read_unchecked_op(const JsonObject& entry);

// For messages about an entry that stands alone.
std::string describe_entry(const Json& entry);

// These two return validated values. A relative path starts at `folder`.
inline OpSpec read_op(const JsonObject& entry) { return validated(read_unchecked_op(entry)); }
KernelTemplate read_template(const JsonObject& entry, const std::filesystem::path& folder);

KernelSpec read_kernel(const JsonObject& entry);

// Keys at their defaults are left out.
Json to_entry(const OpSpec& spec);
Json to_entry(const KernelTemplate& kernel_template);
Json to_entry(const KernelSpec& spec);

// Refuses text that cannot be a path.
std::filesystem::path resolve_path(const std::string& text, const std::filesystem::path& folder);

template <class Struct>
void read_keys(const JsonObject& object, Struct& into, std::vector<std::string_view> other_keys = {});

template <class T>
void read_key(const JsonObject& object, std::string_view key, T& into) {
  if constexpr (Optional<T>) {
    read_key(object, key, into.emplace());
  } else if constexpr (HasKeys<T>) {
    object.enter(key, [&](const JsonObject& inner) { read_keys(inner, into); });
  } else if constexpr (std::is_same_v<T, decltype(Epilogue::scalars)>) {
    object.enter(key, [&](const JsonObject& numbers) {
      for (const std::string& name : numbers.keys()) numbers.read(name, into[name]);
    });
  } else {
    object.read(key, into);
  }
}

// Refuses any key but the struct's and `other_keys`.
template <class Struct>
void read_keys(const JsonObject& object, Struct& into, std::vector<std::string_view> other_keys) {
  visit_keys<Struct>([&](std::string_view key, auto /*member*/, Presence /*any*/) { other_keys.push_back(key); });
  object.allow_only(other_keys);
  visit_keys<Struct>([&](std::string_view key, auto member, Presence presence) {
    if (object.find(key) != nullptr) return read_key(object, key, into.*member);
    if (presence == Presence::required) refuse_key(key, "is required");
  });
  if constexpr (std::is_same_v<Struct, Quant>) {
    for (const std::string& key : object.keys()) require_quant_key_applies(key, into);
  }
}

template <class T>
Json to_value(const T& value) {
  if constexpr (std::is_enum_v<T>) {
    return name_of(value);
  } else if constexpr (std::is_same_v<T, Dims>) {
    return std::vector(value.begin(), value.end());
  } else if constexpr (List<T>) {
    Json list = Json::array();
    for (const auto& item : value) list.push_back(to_value(item));
    return list;
  } else if constexpr (HasKeys<T> || std::is_same_v<T, OpSpec> || std::is_same_v<T, Choice>) {
    Json object = Json::object();
    visit_set_keys(value, [&](std::string_view key, const auto& inner) { object[std::string(key)] = to_value(inner); });
    return object;
  } else {
    return value;
  }
}

}  // namespace fusejit::detail
