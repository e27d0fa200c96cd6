#include "runtime/spec/json_text.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

namespace fusejit::detail {
namespace {

constexpr std::string_view kJsonSpace = " \t\r\n";

struct TextSpan {
  std::size_t begin;
  std::size_t end;
};

// The first string, comment, number, word or punctuation mark from `at` on.
TextSpan token_at(std::string_view text, std::size_t at) {
  at = text.find_first_not_of(kJsonSpace, at);
  if (text.substr(at, 2) == "//") return {at, text.find_first_of("\r\n", at)};
  if (text.substr(at, 2) == "/*") return {at, text.find("*/", at + 2) + 2};
  if (text[at] != '"') return {at, std::max(text.find_first_of(" \t\r\n/,:[]{}", at), at + 1)};
  std::size_t last = at + 1;
  while (text[last] != '"') last += text[last] == '\\' ? 2 : 1;
  return {at, last + 1};
}

bool opens(char mark) { return mark == '[' || mark == '{'; }
bool closes(char mark) { return mark == ']' || mark == '}'; }

// The items of the list that opens at `container`, or an object's keys and values in turn.
std::vector<TextSpan> parts_of(std::string_view text, std::size_t container) {
  std::vector<TextSpan> parts;
  int depth = 0;
  for (TextSpan token = token_at(text, container + 1); true; token = token_at(text, token.end)) {
    const char mark = text[token.begin];
    if (mark == '/' || mark == ',' || mark == ':') continue;
    if (depth == 0 && closes(mark)) return parts;
    if (depth == 0) parts.push_back(token);
    parts.back().end = token.end;
    depth += static_cast<int>(opens(mark)) - static_cast<int>(closes(mark));
  }
}

std::size_t root_of(std::string_view text) {
  TextSpan token = token_at(text, text.starts_with("\xEF\xBB\xBF") ? 3 : 0);
  while (text[token.begin] == '/') token = token_at(text, token.end);
  return token.begin;
}

std::optional<TextSpan> member_of(std::string_view text, std::size_t object, std::string_view key) {
  const std::vector<TextSpan> parts = parts_of(text, object);
  for (std::size_t i = 0; i < parts.size(); i += 2) {
    const Json name = Json::parse(text.substr(parts[i].begin, parts[i].end - parts[i].begin));  // it may hold escapes
    if (name.get_ref<const std::string&>() == key) return parts[i + 1];
  }
  return std::nullopt;
}

std::string_view line_end_of(std::string_view text) {
  const std::size_t first = text.find_first_of("\r\n");
  if (first == std::string_view::npos || text[first] == '\n') return "\n";
  return text.substr(first, 2) == "\r\n" ? "\r\n" : "\r";
}

}  // namespace

JsonText::JsonText(std::string bytes) : bytes_(std::move(bytes)), line_end_(line_end_of(bytes_)) {}

JsonText::End JsonText::end_of(std::size_t container, std::string_view usual_indent) const {
  const std::vector<TextSpan> parts = parts_of(bytes_, container);
  End end{.is_empty = parts.empty(),
          .of_values = parts.empty() ? container + 1 : parts.back().end,
          .indent = std::string(usual_indent)};
  end.of_comments = end.of_values;
  for (TextSpan token = token_at(bytes_, end.of_values); bytes_[token.begin] == '/';
       token = token_at(bytes_, token.end)) {
    end.of_comments = token.end;
  }
  if (parts.empty()) return end;
  const std::size_t before = bytes_.find_last_not_of(" \t", parts.front().begin - 1);
  if (bytes_[before] == line_end_.back()) end.indent = bytes_.substr(before + 1, parts.front().begin - before - 1);
  return end;
}

JsonText::End* JsonText::end_of_list(std::string_view list) {
  if (!latest_end_ || latest_list_ != list) {
    const std::optional<TextSpan> value = member_of(bytes_, root_of(bytes_), list);
    if (!value) return nullptr;
    latest_end_ = end_of(value->begin, "    ");
    latest_list_ = list;
  }
  return &*latest_end_;
}

// A comment after the last value stays beside it, so the comma and the new lines go to different places.
void JsonText::add_lines(End& end, const std::vector<std::string>& lines) {
  std::string added;
  for (const std::string& line : lines) {
    added += fmt::format("{}{}{}{}", added.empty() ? "" : ",", line_end_, end.indent, line);
  }
  const bool was_bare = end.is_empty && closes(bytes_[end.of_comments]);
  bytes_.insert(end.of_comments, was_bare ? fmt::format("{}{}  ", added, line_end_) : added);
  if (!end.is_empty) bytes_.insert(end.of_values, ",");
  end.of_comments += added.size() + (end.is_empty ? 0 : 1);
  end.of_values = end.of_comments;
  end.is_empty = false;
}

void JsonText::append(std::string_view list, const std::vector<Json>& items) {
  if (items.empty()) return;
  if (end_of_list(list) == nullptr) {
    End root = end_of(root_of(bytes_), "  ");
    add_lines(root, {fmt::format("\"{}\": []", list)});
    latest_end_.reset();
  }
  End& end = *end_of_list(list);
  std::vector<std::string> texts(items.size());
  std::ranges::transform(items, texts.begin(), compact);
  if (items.front().is_object()) {
    add_lines(end, texts);
    return;
  }
  bytes_.insert(end.of_values, fmt::format("{}{}", end.is_empty ? "" : ", ", fmt::join(texts, ", ")));
  latest_end_.reset();
}

void JsonText::replace(std::string_view list, std::size_t index, std::string_view key, const Json& value) {
  const TextSpan item = parts_of(bytes_, member_of(bytes_, root_of(bytes_), list).value().begin).at(index);
  const TextSpan old = member_of(bytes_, item.begin, key).value();
  std::string comments;
  for (TextSpan token = token_at(bytes_, old.begin); token.end < old.end; token = token_at(bytes_, token.end)) {
    const std::string_view text = std::string_view(bytes_).substr(token.begin, token.end - token.begin);
    if (text.starts_with('/')) comments += fmt::format("{}{}", text, text.starts_with("//") ? line_end_ : " ");
  }
  bytes_.replace(old.begin, old.end - old.begin, comments + compact(value));
  latest_end_.reset();
}

std::optional<std::string> JsonText::catch_up(std::string_view list, const std::string& newer) {
  End* const end = end_of_list(list);
  if (end == nullptr || end->is_empty || newer.size() <= bytes_.size()) return std::nullopt;
  const std::string_view old = bytes_;
  if (!newer.starts_with(old.substr(0, end->of_values)) || !newer.ends_with(old.substr(end->of_values))) {
    return std::nullopt;
  }
  const std::string_view added = std::string_view(newer).substr(end->of_values, newer.size() - old.size());
  if (!added.starts_with(',') || !added.ends_with('}')) return std::nullopt;
  std::string items = fmt::format("[{}]", added.substr(1));
  if (!Json::accept(items)) return std::nullopt;
  end->of_values += added.size();
  end->of_comments += added.size();
  bytes_ = newer;
  return items;
}

}  // namespace fusejit::detail
