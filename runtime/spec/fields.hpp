// The keys of an entry and of the objects in it, for code that reads, writes, checks or describes them all.
#pragma once

#include <optional>
#include <string_view>
#include <type_traits>

#include "runtime/spec/op_spec.hpp"

namespace fusejit::detail {

enum class Presence : std::uint8_t { optional, required };

// Calls `visit(key, member pointer, presence)` for each. An entry also has "inputs" and "outputs".
template <class Struct>
void visit_keys(const auto& visit) {
#define FUSEJIT_ROW(name, ...) visit(#name, &Struct::name, Presence::optional);
#define FUSEJIT_REQUIRED(name) visit(#name, &Struct::name, Presence::required);
  // clang-format off
  if constexpr (std::is_same_v<Struct, OpSpec>) {
    visit("op", &OpSpec::kind, Presence::required);
    FUSEJIT_REQUIRED(dtype) FUSEJIT_REQUIRED(shape)
    FUSEJIT_ROW(name) FUSEJIT_KEYS(FUSEJIT_ROW) FUSEJIT_ROW(launch) FUSEJIT_ROW(pdl)
  } else if constexpr (std::is_same_v<Struct, Quant>) {
    FUSEJIT_REQUIRED(dtype) FUSEJIT_REQUIRED(mode)
    FUSEJIT_ROW(multiplier) FUSEJIT_ROW(min) FUSEJIT_ROW(max) FUSEJIT_ROW(round) FUSEJIT_ROW(group_size)
    FUSEJIT_ROW(scale_layout) FUSEJIT_ROW(power_of_two) FUSEJIT_ROW(scale_rounding)
  } else if constexpr (std::is_same_v<Struct, Rope>) {
    FUSEJIT_REQUIRED(style)
    FUSEJIT_ROW(head_dim) FUSEJIT_ROW(dims) FUSEJIT_ROW(offset) FUSEJIT_ROW(table_dtype) FUSEJIT_ROW(full_tables)
  } else if constexpr (std::is_same_v<Struct, Epilogue>) {
    FUSEJIT_REQUIRED(expression)
    FUSEJIT_ROW(scalars)
  } else {
    FUSEJIT_ROW(pack_size) FUSEJIT_ROW(block_size)
    if constexpr (std::is_same_v<Struct, Choice>) { FUSEJIT_ROW(row_threads) FUSEJIT_ROW(wide_row) }
  }
  // clang-format on
#undef FUSEJIT_REQUIRED
#undef FUSEJIT_ROW
}

// A key of this type holds an object with keys of its own.
template <class T>
concept HasKeys =
    std::is_same_v<T, Quant> || std::is_same_v<T, Rope> || std::is_same_v<T, Epilogue> || std::is_same_v<T, LaunchPins>;

template <class T>
concept Optional = std::is_same_v<T, std::optional<typename T::value_type>>;

template <class T>
concept List = std::is_same_v<T, std::vector<typename T::value_type>>;

// Calls `visit(key, value)` for each key that is required or not at its default. An optional gives its value.
template <class Struct>
void visit_set_keys(const Struct& from, const auto& visit) {
  const Struct defaults{};
  visit_keys<Struct>([&]<class T>(std::string_view key, T Struct::* member, Presence presence) {
    if constexpr (Optional<T>) {
      if (from.*member) visit(key, *(from.*member));
    } else if (presence == Presence::required || from.*member != defaults.*member) {
      visit(key, from.*member);
    }
  });
}

}  // namespace fusejit::detail
