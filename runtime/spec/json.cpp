#include "runtime/spec/json.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

namespace fusejit::detail {
namespace {

std::string line_at(std::string_view text, std::size_t offset) {
  const std::string_view before = text.substr(0, offset);
  return fmt::format("line {}", 1 + std::ranges::count(before, '\n'));
}

// A pass before the document is built, which finds what the document would hide or choke on.
class Screen final : public Json::json_sax_t {
 public:
  explicit Screen(std::string_view text) : text_(text) {}

  bool null() override { return true; }
  bool boolean(bool /*value*/) override { return true; }
  bool number_integer(number_integer_t /*value*/) override { return true; }
  bool number_unsigned(number_unsigned_t /*value*/) override { return true; }
  bool number_float(number_float_t /*value*/, const string_t& /*text*/) override { return true; }
  bool binary(binary_t& /*value*/) override { return true; }
  bool start_object(std::size_t /*size*/) override { return open(); }
  bool start_array(std::size_t /*size*/) override { return open(); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }

  bool string(string_t& value) override {
    if (!levels_.empty() && levels_.back().key == "name") levels_.back().name = value;
    return true;
  }

  bool key(string_t& key) override {
    Level& level = levels_.back();
    if (!level.keys.insert(key).second && level.repeated.empty()) level.repeated = "key " + in_quotes(key);
    level.key = key;
    return true;
  }

  bool parse_error(std::size_t offset, const std::string& token, const Json::exception& error) override {
    // The library's text starts with its own code and position, and may end with a copy of the input.
    std::string_view cause = error.what();
    cause.remove_prefix(cause.find("] ") + 2);
    if (cause.starts_with("parse error")) cause.remove_prefix(cause.find(": ") + 2);
    cause = cause.substr(0, std::min(cause.find("; last read"), cause.find(" parsing '")));
    throw ConfigError(fmt::format("{}: broken JSON near {}: {}", line_at(text_, offset - 1), in_quotes(token), cause));
  }

 private:
  struct Level {
    std::set<std::string> keys;
    std::string key;
    std::optional<std::string> name;
    std::string repeated;
  };

  bool open() {
    if (levels_.size() == kMaxJsonDepth) {
      throw ConfigError(fmt::format("the JSON is nested deeper than the limit of {} levels", kMaxJsonDepth));
    }
    levels_.emplace_back();
    return true;
  }

  // A repeat travels outwards, gathering the names of the objects that it lies in.
  bool close() {
    Level level = std::move(levels_.back());
    levels_.pop_back();
    if (level.repeated.empty()) return true;
    if (level.name) level.repeated = fmt::format("entry {}: {}", in_quotes(*level.name), level.repeated);
    if (levels_.empty()) throw ConfigError(level.repeated + ": is given twice");
    Level& outer = levels_.back();
    if (outer.repeated.empty()) {
      outer.repeated =
          outer.keys.empty() ? level.repeated : fmt::format("in {}: {}", in_quotes(outer.key), level.repeated);
    }
    return true;
  }

  std::string_view text_;
  std::vector<Level> levels_;
};

}  // namespace

Json parse_json(std::string_view text) {
  Screen screen(text);
  Json::sax_parse(text, &screen, Json::input_format_t::json, /*strict=*/true, /*ignore_comments=*/true);
  return Json::parse(text, nullptr, /*allow_exceptions=*/true, /*ignore_comments=*/true);
}

std::string compact(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

std::string lay_out(const Json& root) {
  std::string text;
  for (const auto& [key, value] : root.items()) {
    if (value.is_null()) continue;
    text += fmt::format("{}\n  \"{}\": ", text.empty() ? "{" : ",", key);
    if (!value.is_array() || value.empty() || !value.front().is_object()) {
      text += compact(value);
      continue;
    }
    for (const Json& entry : value) {
      text += fmt::format("{}\n    {}", &entry == &value.front() ? "[" : ",", compact(entry));
    }
    text += "\n  ]";
  }
  return text + "\n}\n";
}

void refuse_value(const Json& value, std::string_view wanted) {
  std::string shown = value.is_array() ? "a list" : "an object";
  if (value.is_primitive()) shown = value.is_string() ? in_quotes(value.get_ref<const std::string&>()) : value.dump();
  throw ConfigError(fmt::format("is {}; it should be {}", shown, wanted));
}

void read_value(const Json& value, bool& into) {
  if (!value.is_boolean()) refuse_value(value, "true or false");
  into = value.get<bool>();
}

void read_value(const Json& value, std::int64_t& into) {
  constexpr double kLargestExact = 0x1p53;
  if (!value.is_number() || value.get<double>() != std::trunc(value.get<double>())) {
    refuse_value(value, "a whole number");
  }
  if (std::abs(value.get<double>()) >= kLargestExact) refuse_value(value, "less than 2^53 in size");
  into = value.get<std::int64_t>();
}

void read_value(const Json& value, int& into) {
  std::int64_t wide = 0;
  read_value(value, wide);
  if (std::abs(wide) > std::numeric_limits<int>::max()) refuse_value(value, "less than 2^31 in size");
  into = static_cast<int>(wide);
}

void read_value(const Json& value, double& into) {
  if (!value.is_number()) refuse_value(value, "a number");
  into = value.get<double>();
}

void read_value(const Json& value, std::string& into) {
  if (!value.is_string()) refuse_value(value, "text in quotes");
  into = value.get<std::string>();
}

void read_value(const Json& value, Dims& into) {
  std::vector<std::int64_t> sizes;
  read_value(value, sizes);
  if (sizes.size() > Dims::kMaxRank) throw ConfigError(fmt::format("has {} axes; the limit is 8", sizes.size()));
  into = Dims(sizes);
}

JsonObject::JsonObject(const Json& value) : value_(value) {
  if (!value.is_object()) refuse_value(value, "an object in braces");
}

void JsonObject::allow_only(const std::vector<std::string_view>& keys) const {
  for (const auto& member : value_.items()) {
    if (std::ranges::find(keys, member.key()) == keys.end()) {
      throw ConfigError(fmt::format("unknown key {}; {}", in_quotes(member.key()), suggestion(member.key(), keys)));
    }
  }
}

std::vector<std::string> JsonObject::keys() const {
  std::vector<std::string> all;
  for (const auto& member : value_.items()) all.push_back(member.key());
  return all;
}

const Json* JsonObject::find(std::string_view key) const {
  const auto member = value_.find(std::string(key));
  return member == value_.end() ? nullptr : &*member;
}

}  // namespace fusejit::detail
