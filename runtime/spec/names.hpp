// How configs, messages and rendered sources spell the enumerations: as the C++ source does.
#pragma once

#include <algorithm>
#include <array>
#include <fusejit/tensor.hpp>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace fusejit::detail {

// The name of a number that was cast to an enum, and is none of its enumerators.
inline constexpr std::string_view kUnnamed = "(invalid)";

// The signature ends in "= fusejit::DType::f16]" or, for a number without a name, in "= (fusejit::DType)11]". A
// trailing underscore, which keeps `static_` from being a keyword, is dropped.
template <auto Value>
consteval auto spelling() {
  std::string_view text = __PRETTY_FUNCTION__;
  text = text.substr(text.rfind(':') + 1);
  text.remove_suffix(text.ends_with("_]") ? 2 : 1);
  return text.find(')') == std::string_view::npos ? text : kUnnamed;
}

template <class Enum, std::size_t... Named>
consteval auto spellings() {
  if constexpr (spelling<static_cast<Enum>(sizeof...(Named))>() == kUnnamed) {
    return std::array{spelling<static_cast<Enum>(Named)>()...};
  } else {
    return spellings<Enum, Named..., sizeof...(Named)>();
  }
}

// Enumerators count up from 0. GCC would export the variable, whatever the default visibility.
template <class Enum>
[[gnu::visibility("hidden")]] inline constexpr auto kNames = spellings<Enum>();

template <class Enum>
  requires std::is_enum_v<Enum>
constexpr std::size_t index_of(Enum value) {
  return static_cast<std::size_t>(value);
}

template <class Enum>
  requires std::is_enum_v<Enum>
constexpr std::string_view name_of(Enum value) {
  return index_of(value) < kNames<Enum>.size() ? kNames<Enum>[index_of(value)] : kUnnamed;
}

// What others call a dtype.
struct ForeignNames {
  DType dtype;
  const char* framework;  // PyTorch and NumPy
  std::string_view safetensors;
  std::uint8_t dlpack_code;
};

inline constexpr auto kForeignNames = std::to_array<ForeignNames>({
    {DType::f16, "float16", "F16", 2},
    {DType::bf16, "bfloat16", "BF16", 4},
    {DType::f32, "float32", "F32", 2},
    {DType::f64, "float64", "F64", 2},
    {DType::int8, "int8", "I8", 0},
    {DType::fp8_e4m3, "float8_e4m3fn", "F8_E4M3", 10},
    {DType::fp8_e5m2, "float8_e5m2", "F8_E5M2", 12},
    {DType::int32, "int32", "I32", 0},
    {DType::int64, "int64", "I64", 0},
    {DType::fp4_e2m1, "float4_e2m1fn_x2", "F4", 17},
    {DType::fp8_e8m0, "float8_e8m0fnu", "F8_E8M0", 14},
    {DType::bool_, "bool", "BOOL", 6},
});
static_assert(kForeignNames.size() == kNames<DType>.size() &&
              std::ranges::is_sorted(kForeignNames, {}, &ForeignNames::dtype));

constexpr const ForeignNames& foreign_names(DType dtype) { return kForeignNames[index_of(dtype)]; }

// Follows a switch that has a case for every enumerator.
[[noreturn, gnu::cold]] void refuse_unnamed(int value);

template <class Enum>
[[noreturn]] void refuse_unnamed(Enum value) {
  refuse_unnamed(static_cast<int>(value));
}

template <class Enum>
std::vector<Enum> values_of() {
  std::vector<Enum> values;
  while (values.size() < kNames<Enum>.size()) values.push_back(static_cast<Enum>(values.size()));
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

// By its exact name.
template <class Enum>
constexpr std::optional<Enum> find_name(std::string_view text) {
  for (std::size_t i = 0; i < kNames<Enum>.size(); ++i) {
    if (kNames<Enum>[i] == text) return static_cast<Enum>(i);
  }
  return std::nullopt;
}

// The name that `text` stands for, which may be an alias and in any letter case.
std::string usual_spelling(std::string_view text, std::span<const std::string_view> names);
[[noreturn]] void refuse_name(std::string_view text, std::span<const std::string_view> names);

// Throws a ConfigError that suggests the nearest name.
template <class Enum>
Enum parse_name(std::string_view text) {
  if (const auto value = find_name<Enum>(usual_spelling(text, kNames<Enum>))) return *value;
  refuse_name(text, kNames<Enum>);
}

}  // namespace fusejit::detail
