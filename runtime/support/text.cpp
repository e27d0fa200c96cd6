#include "runtime/support/text.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <system_error>

#include "cache/file.hpp"
#include "runtime/support/errors.hpp"

namespace fusejit::detail {
namespace {

constexpr std::size_t kLongestQuote = 120;
constexpr std::size_t kMostListed = 30;

// Swapping two neighbouring letters is one edit, as it is one slip.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector cost(a.size() + 1, std::vector<std::size_t>(b.size() + 1));
  std::iota(cost[0].begin(), cost[0].end(), 0);
  for (std::size_t i = 1; i <= a.size(); ++i) {
    cost[i][0] = i;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      cost[i][j] =
          std::min({cost[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1), cost[i - 1][j] + 1, cost[i][j - 1] + 1});
      const bool swapped = i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1];
      if (swapped) cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
    }
  }
  return cost.back().back();
}

}  // namespace

std::string in_quotes(std::string_view text) {
  return fmt::format("{:?}{}", text.substr(0, kLongestQuote), text.size() > kLongestQuote ? "..." : "");
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return lower;
}

std::string to_string(const Dims& dims) { return fmt::format("[{}]", fmt::join(dims.begin(), dims.end(), ", ")); }

std::string suggestion(std::string_view word, const std::vector<std::string_view>& known) {
  const std::string typed = lower_case(word.substr(0, kLongestQuote));
  std::optional<std::string_view> nearest;
  std::size_t best = std::max<std::size_t>(typed.size() / 3, 2) + 1;
  for (const std::string_view candidate : known) {
    const std::string name = lower_case(candidate.substr(0, kLongestQuote));
    const bool abbreviated = std::min(name.size(), typed.size()) >= 3 &&
                             (typed.find(name) != std::string::npos || name.find(typed) != std::string::npos);
    const std::size_t distance = std::min(edit_distance(typed, name), abbreviated ? 2 : best);
    if (distance < best) {
      best = distance;
      nearest = candidate;
    }
  }
  if (nearest) return fmt::format("did you mean {}?", in_quotes(*nearest));
  if (known.empty()) return "there are none to choose from";
  std::string list = "choose from";
  for (std::size_t i = 0; i < std::min(known.size(), kMostListed); ++i) {
    list += fmt::format("{} {}", i == 0 ? "" : ",", in_quotes(known[i]));
  }
  return known.size() > kMostListed ? list + ", ..." : list;
}

bool is_identifier(std::string_view text) {
  return !text.empty() && (text[0] < '0' || text[0] > '9') &&
         lower_case(text).find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") == std::string::npos;
}

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

std::string normalize_text(std::string_view bytes) {
  if (bytes.find('\0') != std::string_view::npos) {
    throw ConfigError("holds NUL bytes, so it is UTF-16 or not text; save it as UTF-8");
  }
  if (bytes.starts_with("\xEF\xBB\xBF")) bytes.remove_prefix(3);
  std::string text;
  text.reserve(bytes.size());
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    if (bytes.substr(i, 2) != "\r\n") text += bytes[i] == '\r' ? '\n' : bytes[i];
  }
  return text;
}

std::string read_bytes(const std::filesystem::path& path, std::size_t max_bytes) {
  try {
    const cache::File file(path, O_RDONLY);
    if (file.size() > max_bytes) {
      throw ConfigError(fmt::format("{}: is larger than the limit of {} MiB", path.string(), max_bytes >> 20));
    }
    return file.read(max_bytes);
  } catch (const std::system_error& error) {
    throw ConfigError(error.code() == std::errc::invalid_seek ? path.string() + ": is not a regular file"
                                                              : error.what());
  }
}

std::string read_text(const std::filesystem::path& path, std::size_t max_bytes) {
  const std::string bytes = read_bytes(path, max_bytes);
  return within(path.string(), [&] { return normalize_text(bytes); });
}

}  // namespace fusejit::detail
