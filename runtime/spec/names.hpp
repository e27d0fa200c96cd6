// How configs, messages and rendered sources spell the enumerations.
#pragma once

#include <fusejit/runtime.hpp>
#include <fusejit/spec.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/spec/roles.hpp"

// In a switch over `value`: gives an enumerator its own name. The build fails if such a switch lacks one.
#define FUSEJIT_NAMED(enumerator)   \
  case decltype(value)::enumerator: \
    return #enumerator

namespace fusejit::detail {

// The name of a number that was cast to an enum, and is none of its enumerators.
inline constexpr std::string_view kUnnamed = "(invalid)";

std::string_view name_of(DType value);
std::string_view name_of(OpKind value);
std::string_view name_of(Activation value);
std::string_view name_of(Layout value);
std::string_view name_of(EpsMode value);
std::string_view name_of(ResidualBroadcast value);
std::string_view name_of(QuantMode value);
std::string_view name_of(Rounding value);
std::string_view name_of(ScaleLayout value);
std::string_view name_of(ScaleRounding value);
std::string_view name_of(GateLayout value);
std::string_view name_of(RopeStyle value);
std::string_view name_of(OnMiss value);
std::string_view name_of(Role value);

// Follows a switch that has a case for every enumerator.
[[noreturn, gnu::cold]] void refuse_unnamed(int value);

template <class Enum>
[[noreturn]] void refuse_unnamed(Enum value) {
  refuse_unnamed(static_cast<int>(value));
}

// Every enumerator. They count up from 0.
template <class Enum>
std::vector<Enum> values_of() {
  std::vector<Enum> values;
  while (name_of(static_cast<Enum>(values.size())) != kUnnamed) values.push_back(static_cast<Enum>(values.size()));
  return values;
}

// Such as "a, b or c".
std::string list_names(const std::vector<std::string_view>& names);

template <class Enum, class Wanted>
std::string names_where(Wanted wanted) {
  std::vector<std::string_view> names;
  for (const Enum value : values_of<Enum>()) {
    if (wanted(value)) names.push_back(name_of(value));
  }
  return list_names(names);
}

// A name or an alias, in any letter case. Throws a ConfigError that suggests the nearest.
template <class Enum>
Enum parse_name(std::string_view text);

}  // namespace fusejit::detail
