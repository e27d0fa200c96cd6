#include "runtime/spec/record.hpp"

#include <utility>

#include "runtime/spec/entry_json.hpp"
#include "runtime/spec/scalars.hpp"

namespace fusejit::detail {
namespace {

std::string without_name(Json entry) {
  entry.erase("name");
  return compact(entry);
}

std::string config_text(std::string_view ops) {
  return fmt::format("{{\n  \"version\": {},\n  \"targets\": [],\n  \"ops\": {}\n}}\n", kConfigVersion, ops);
}

// The entries that one turn adds to a list. Unless they are kept, the index forgets them again.
class Additions {
 public:
  explicit Additions(NameIndex& index) : index_(index) {}
  Additions(const Additions&) = delete;
  Additions& operator=(const Additions&) = delete;
  ~Additions() {
    for (const std::string& name : names_) index_.remove(name);
  }

  // Returns the name that the entry goes by. If `wanted` is empty, a new entry is named after `fallback`.
  std::string include(Json entry, const std::string& content, const std::string& wanted, const std::string& fallback) {
    if (const auto known = index_.find(content, wanted)) return *known;
    entry["name"] = names_.emplace_back(index_.add(content, wanted.empty() ? fallback : wanted));
    entries_.push_back(std::move(entry));
    return names_.back();
  }

  void keep() { names_.clear(); }
  [[nodiscard]] const std::vector<Json>& entries() const { return entries_; }

 private:
  NameIndex& index_;
  std::vector<std::string> names_;
  std::vector<Json> entries_;
};

}  // namespace

std::string content_of(const OpSpec& spec) {
  return without_name(to_entry(with_scalars(spec, default_scalars(spec), scalars_taken(spec))));
}

std::optional<std::string> NameIndex::find(const std::string& content, const std::string& wanted) const {
  const auto found = names_by_content_.find(content);
  if (found == names_by_content_.end()) return std::nullopt;
  const std::set<std::string>& names = found->second;
  if (wanted.empty()) return *names.begin();
  if (names.contains(wanted)) return wanted;
  if (!content_by_name_.contains(wanted)) return std::nullopt;
  const std::string stem = wanted + ".";
  for (auto name = names.upper_bound(stem); name != names.end() && name->starts_with(stem); ++name) {
    if (name->find_first_not_of("0123456789", stem.size()) == std::string::npos) return *name;
  }
  return std::nullopt;
}

std::string NameIndex::add(const std::string& content, const std::string& wanted) {
  std::string name = wanted;
  while (!content_by_name_.emplace(name, content).second) {
    name = fmt::format("{}.{}", wanted, ++latest_number_.try_emplace(wanted, 1).first->second);
  }
  names_by_content_[content].insert(name);
  return name;
}

void NameIndex::remove(const std::string& name) {
  const auto names = names_by_content_.find(content_by_name_.extract(name).mapped());
  names->second.erase(name);
  if (names->second.empty()) names_by_content_.erase(names);
}

void Record::index_ops(const Config& config) {
  for (const Entry& entry : config.entries) {
    const auto* op = std::get_if<OpSpec>(&entry);
    ops_.add(op != nullptr ? content_of(*op) : without_name(to_entry(std::get<KernelRequest>(entry).spec)),
             entry_name(entry));
  }
}

void Record::read(const std::string& bytes) {
  if (text_ && text_->bytes() == bytes) return;
  // Until the index fits the text again, a failure must not leave the two looking alike.
  std::optional<JsonText> text = std::exchange(text_, std::nullopt);
  if (const auto added = text ? text->catch_up("ops", bytes) : std::nullopt) {
    index_ops(parse_config(config_text(*added), path_, templates_));
  } else {
    const Config config = parse_config(normalize_text(bytes), path_);
    targets_ = {config.targets.begin(), config.targets.end()};
    templates_ = config.templates;
    template_names_ = ops_ = {};
    for (const auto& [name, kernel_template] : templates_) {
      template_names_.add(without_name(to_entry(kernel_template)), name);
    }
    index_ops(config);
    text.emplace(bytes);
  }
  text_ = std::move(text);
}

std::vector<Record::Renaming> Record::add(const FileTurn& turn, std::span<const Entry> entries, Target target) {
  const std::string bytes = turn.read();
  read(bytes.empty() ? config_text("[]") : bytes);

  Additions templates(template_names_);
  Additions ops(ops_);
  std::vector<Renaming> renamings;
  for (const Entry& entry : entries) {
    const std::string& wanted = entry_name(entry);
    std::string given;
    if (const auto* op = std::get_if<OpSpec>(&entry)) {
      given = ops.include(to_entry(*op), content_of(*op), wanted, std::string(name_of(op->kind)));
    } else {
      auto [spec, kernel_template] = std::get<KernelRequest>(entry);
      const Json template_entry = to_entry(kernel_template);
      spec.template_name = templates.include(template_entry, without_name(template_entry), "", kernel_template.name);
      given = ops.include(to_entry(spec), without_name(to_entry(spec)), wanted, spec.template_name);
    }
    if (!wanted.empty() && given != wanted) renamings.push_back({wanted, given});
  }
  if (targets_.contains(target) && ops.entries().empty()) return renamings;
  if (ops_.size() > kMaxOps) {
    throw ConfigError(fmt::format("it has reached the limit of {} ops; mark sizes that vary as -1", kMaxOps));
  }

  JsonText text = text_.value();
  if (!targets_.contains(target)) text.append("targets", {Json(target.name())});
  text.append("templates", templates.entries());
  text.append("ops", ops.entries());
  turn.write(text.bytes());

  text_ = std::move(text);
  targets_.insert(target);
  for (const Json& entry : templates.entries()) {
    templates_[entry["name"]] = read_template(JsonObject(entry), path_.parent_path());
  }
  templates.keep();
  ops.keep();
  return renamings;
}

}  // namespace fusejit::detail
