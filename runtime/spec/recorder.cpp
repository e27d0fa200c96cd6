#include "runtime/spec/recorder.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "cache/file_lock.hpp"
#include "runtime/spec/entry_json.hpp"

namespace fusejit::detail {
namespace {

// A list of named entries that takes each distinct one once.
class NamedList {
 public:
  explicit NamedList(Json& list) : list_(list) {
    for (Json entry : list_) {
      const std::string name = entry["name"];
      entry.erase("name");
      names_.insert(name);
      name_by_content_.emplace(compact(entry), name);
    }
  }

  // Returns the name that the entry goes by.
  std::string add(Json entry, const std::string& fallback_name) {
    const std::string wanted = entry.value("name", fallback_name);
    entry.erase("name");
    const auto [known, is_new] = name_by_content_.emplace(compact(entry), wanted);
    if (is_new) {
      for (int number = 2; !names_.insert(known->second).second; ++number) {
        known->second = fmt::format("{}.{}", wanted, number);
      }
      entry["name"] = known->second;
      list_.push_back(std::move(entry));
    }
    return known->second;
  }

 private:
  Json& list_;
  std::set<std::string> names_;
  std::map<std::string, std::string> name_by_content_;
};

}  // namespace

void record(const std::filesystem::path& path, std::span<const Entry> entries, Target target,
            std::chrono::milliseconds patience) {
  const std::string lock_path = cache::link_target(path).string() + ".lock";
  const cache::FileLock lock(lock_path, patience);
  // Writing now could undo what the holder adds.
  if (lock.timed_out()) throw Error(fmt::format("another process holds {}, and does not let go", lock_path));
  const std::string before = std::filesystem::exists(path) ? read_text(path, kMaxConfigBytes) : "";
  Json root = {{"version", kConfigVersion}, {"ops", Json::array()}};
  if (!before.empty()) {
    parse_config(before, path);  // a file that is not a config is someone's data
    root = parse_json(before);
  }

  Json& targets = root["targets"];
  NamedList templates(root["templates"]);
  NamedList ops(root["ops"]);
  const Json unchanged = root;
  if (std::ranges::count(targets, Json(target.name())) == 0) targets.push_back(target.name());
  for (const Entry& entry : entries) {
    if (const auto* op = std::get_if<OpSpec>(&entry)) {
      ops.add(to_entry(*op), std::string(name_of(op->kind)));
    } else {
      auto [spec, kernel_template] = std::get<KernelRequest>(entry);
      spec.template_name = templates.add(to_entry(kernel_template), kernel_template.name);
      ops.add(to_entry(spec), spec.template_name);
    }
  }
  if (root == unchanged) return;

  const std::string text = lay_out(root);
  if (text.size() > kMaxConfigBytes || root["ops"].size() > kMaxOps) {
    throw ConfigError("it has reached the size limit of a config; mark sizes that vary as -1");
  }
  cache::rewrite_file(path, text);
}

}  // namespace fusejit::detail
