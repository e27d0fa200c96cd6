#include "runtime/spec/config.hpp"

#include <set>

#include "runtime/spec/entry_json.hpp"

namespace fusejit::detail {
namespace {

namespace fs = std::filesystem;

// Calls `use` for each object in a list, within its name or else its position.
template <class Use>
void for_each_entry(const JsonObject& root, std::string_view key, std::string_view noun, const Use& use) {
  const Json* list = root.find(key);
  if (list == nullptr) return;
  if (!list->is_array()) within("key " + in_quotes(key), [&] { refuse_value(*list, "a list"); });
  if (list->size() > kMaxOps) refuse_key(key, "has {} entries; the limit is {}", list->size(), kMaxOps);

  std::set<std::string> names;
  for (std::size_t i = 0; i < list->size(); ++i) {
    std::optional<std::string> name;
    const std::string position = fmt::format("{}[{}]", key, i);
    within(position, [&] { JsonObject((*list)[i]).read("name", name); });
    within(name ? fmt::format("{} {}", noun, in_quotes(*name)) : position, [&] {
      use(JsonObject((*list)[i]));
      if (!name || name->empty()) refuse_key("name", "is required");
      if (!names.insert(*name).second) refuse_key("name", "an earlier {} has the same name", noun);
    });
  }
}

void read_cache(const JsonObject& cache, const fs::path& folder, RuntimeOptions& settings) {
  cache.allow_only({"dir", "read_only_dirs", "max_bytes"});
  std::optional<std::string> dir;
  cache.read("dir", dir);
  if (dir) settings.cache_dir = within("key \"dir\"", [&] { return resolve_path(*dir, folder); });

  std::optional<std::vector<std::string>> read_only_dirs;
  cache.read("read_only_dirs", read_only_dirs);
  if (read_only_dirs) {
    auto& paths = settings.read_only_dirs.emplace();
    for (const std::string& text : *read_only_dirs) {
      paths.push_back(within("key \"read_only_dirs\"", [&] { return resolve_path(text, folder); }));
    }
  }

  std::optional<std::int64_t> max_bytes;
  cache.read("max_bytes", max_bytes);
  if (max_bytes && *max_bytes < 1) refuse_key("max_bytes", "is {}; it should be at least 1", *max_bytes);
  settings.max_bytes = max_bytes;
}

void read_root(const JsonObject& root, const Templates& registered, Config& config) {
  // A later version may have keys that this one does not know, so its number is the error to show.
  int version = kConfigVersion;
  root.read("version", version);
  if (version != kConfigVersion) refuse_key("version", "is {}; this release reads version {}", version, kConfigVersion);
  root.allow_only({"version", "ops", "targets", "cache", "on_miss", "tuning", "templates"});
  root.require("version", version);
  if (root.find("ops") == nullptr) refuse_key("ops", "is required");

  const fs::path folder = fs::absolute(config.path).parent_path();
  root.enter("cache", [&](const JsonObject& cache) { read_cache(cache, folder, config.settings); });
  root.read("on_miss", config.settings.on_miss);
  std::optional<std::string> tuning;
  root.read("tuning", tuning);
  if (tuning) config.settings.tuning = within("key \"tuning\"", [&] { return resolve_path(*tuning, folder); });
  std::vector<std::string> targets;
  root.read("targets", targets);
  for (const std::string& text : targets) {
    config.targets.push_back(within("key \"targets\"", [&] { return parse_target(text); }));
  }

  config.templates = registered;
  for_each_entry(root, "templates", "template", [&](const JsonObject& entry) {
    const KernelTemplate kernel_template = read_template(entry, folder);
    config.templates[kernel_template.name] = kernel_template;
  });
  for_each_entry(root, "ops", "op", [&](const JsonObject& entry) {
    if (entry.find("template") != nullptr) {
      config.entries.emplace_back(resolve(read_kernel(entry), config.templates));
    } else {
      config.entries.emplace_back(read_op(entry));
    }
  });
}

}  // namespace

const std::string& entry_name(const Entry& entry) {
  const auto* op = std::get_if<OpSpec>(&entry);
  return op != nullptr ? op->name : std::get<KernelRequest>(entry).spec.name;
}

std::string describe(const Entry& entry) {
  const auto* op = std::get_if<OpSpec>(&entry);
  return op != nullptr ? describe(*op) : describe(std::get<KernelRequest>(entry).spec);
}

const Entry& Config::entry(std::string_view name) const {
  std::vector<std::string_view> names;
  for (const Entry& candidate : entries) {
    if (names.emplace_back(entry_name(candidate)) == name) return candidate;
  }
  throw ConfigError(fmt::format("{}: there is no op {}; {}", path.string(), in_quotes(name), suggestion(name, names)));
}

Config parse_config(std::string_view text, const fs::path& path, const Templates& registered) {
  Config config;
  config.path = path;
  within(path.string(), [&] {
    const Json root = parse_json(text);
    read_root(JsonObject(root), registered, config);
  });
  return config;
}

OpSpec parse_op(std::string_view text) {
  if (text.size() > kMaxConfigBytes) {
    throw ConfigError(fmt::format("the entry is longer than the limit of {} bytes", kMaxConfigBytes));
  }
  const Json value = parse_json(text);
  return within(describe_entry(value), [&] { return read_op(JsonObject(value)); });
}

Config read_config(const fs::path& path, const Templates& registered) {
  return parse_config(read_text(path, kMaxConfigBytes), path, registered);
}

}  // namespace fusejit::detail
