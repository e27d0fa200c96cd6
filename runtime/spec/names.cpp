#include "runtime/spec/names.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <map>

#include "runtime/support/text.hpp"

namespace fusejit::detail {
namespace {

// By alias, the usual name. The layouts are PaddlePaddle's.
std::map<std::string_view, std::string_view> aliases_among(std::span<const std::string_view> names) {
  std::map<std::string_view, std::string_view> aliases{{"half", "f16"},
                                                       {"fp16", "f16"},
                                                       {"fp32", "f32"},
                                                       {"float", "f32"},
                                                       {"fp64", "f64"},
                                                       {"double", "f64"},
                                                       {"float4_e2m1fn", "fp4_e2m1"}};
  for (const ForeignNames& row : kForeignNames) aliases[row.framework] = name_of(row.dtype);
  for (const char* layout : {"ncl", "nchw", "ncdhw"}) aliases[layout] = "channels_first";
  for (const char* layout : {"nlc", "nhwc", "ndhwc"}) aliases[layout] = "channels_last";
  std::erase_if(aliases, [&](const auto& alias) { return std::ranges::count(names, alias.second) == 0; });
  return aliases;
}

}  // namespace

void refuse_unnamed(int value) {
  throw ConfigError(fmt::format("an enum in the spec holds {}, which is none of its values", value));
}

std::string list_names(const std::vector<std::string_view>& names) {
  if (names.size() < 2) return fmt::format("{}", fmt::join(names, ""));
  return fmt::format("{} or {}", fmt::join(names.begin(), names.end() - 1, ", "), names.back());
}

std::string usual_spelling(std::string_view text, std::span<const std::string_view> names) {
  std::string lower = lower_case(text);
  if (lower.starts_with("torch.") && std::ranges::equal(names, kNames<DType>)) lower.erase(0, lower.find('.') + 1);
  if (std::ranges::count(names, lower) != 0) return lower;
  const auto aliases = aliases_among(names);
  return aliases.contains(lower) ? std::string(aliases.at(lower)) : lower;
}

void refuse_name(std::string_view text, std::span<const std::string_view> names) {
  std::vector<std::string_view> known(names.begin(), names.end());
  for (const auto& [alias, name] : aliases_among(names)) known.push_back(alias);
  throw ConfigError(fmt::format("unknown value {}; {}", in_quotes(text), suggestion(text, known)));
}

}  // namespace fusejit::detail
