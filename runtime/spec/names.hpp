// How configs, messages and rendered sources spell the enumerations.
#pragma once

#include <fusejit/arguments.cuh>
#include <fusejit/runtime.hpp>
#include <fusejit/spec.hpp>
#include <span>
#include <string_view>

namespace fusejit::detail {

using kernels::Role;

template <class Enum>
struct Spelling {
  std::string_view text;
  Enum value;
};

// A value's first spelling is its name; later ones are accepted too.
template <class Enum>
std::span<const Spelling<Enum>> spellings();

template <class Enum>
std::string_view name_of(Enum value) {
  for (const Spelling<Enum>& spelling : spellings<Enum>()) {
    if (spelling.value == value) return spelling.text;
  }
  return "(invalid)";
}

// In any letter case. Throws a ConfigError that suggests the nearest name.
template <class Enum>
Enum parse_name(std::string_view text);

}  // namespace fusejit::detail
