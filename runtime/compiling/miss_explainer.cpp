#include "runtime/compiling/miss_explainer.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <set>
#include <system_error>

namespace fusejit::detail {
namespace {

// Those for which the store has the same source, found by their keys alone.
std::set<std::string> stored_targets(const Key& key, const cache::Store& store) {
  constexpr Target kBeyondAnyKnown{150};
  std::set<std::string> names;
  for (Target target = kOldestTarget; target < kBeyondAnyKnown; ++target.sm) {
    if (store.has(key.whole_for(target.name()))) names.insert(target.name());
  }
  return names;
}

}  // namespace

void MissExplainer::scan() {
  try {
    for (const cache::Folder* folder : store_.layers()) {
      for (const cache::StoredFile& file : folder->list(most_entries_ - by_source_.size())) {
        cache::Labels labels = cache::peek_labels(file).value_or(cache::Labels{});
        by_source_.emplace(labels["source"], labels);
      }
    }
  } catch (const std::system_error& error) {
    scan_error_ = error.what();
  }
}

std::string MissExplainer::explain(const Lookup& miss, const Key& key) {
  if (!miss.fault.empty()) return miss.fault;
  if (!miss.disk_error.empty()) return miss.disk_error;
  std::call_once(scanned_, &MissExplainer::scan, this);
  if (!scan_error_.empty()) return scan_error_;

  const bool read_all = by_source_.size() < most_entries_;
  std::set<std::string> other_targets = read_all ? std::set<std::string>() : stored_targets(key, store_);
  std::set<std::string> other_options;
  for (auto [relative, end] = by_source_.equal_range(key.source); relative != end; ++relative) {
    cache::Labels labels = relative->second;
    if (labels["headers"] != key.headers) continue;
    if (labels["options"] == key.options) {
      other_targets.insert(labels["target"]);
    } else {
      other_options.insert(labels["options"]);
    }
  }
  if (!other_targets.empty()) {
    return fmt::format("it is cached for the target {}, but not for {}", fmt::join(other_targets, ", "), key.target);
  }
  if (!other_options.empty()) {
    return fmt::format("it is cached with the compiler options {}, but not with {}", *other_options.begin(),
                       key.options);
  }
  if (by_source_.contains(key.source)) {
    return "it is cached from other templates: another release's, or a file has been edited since";
  }
  std::vector<std::string> roots;
  for (const cache::Folder* folder : store_.layers()) roots.push_back(folder->root().string());
  if (!read_all) {
    return fmt::format("it is not among the many entries in {}, of which `fusejit explain` finds the nearest",
                       fmt::join(roots, " or "));
  }
  if (by_source_.empty()) return fmt::format("there are no entries in {}", fmt::join(roots, " or "));
  return fmt::format("none of the {} entries in {} is for an op with these options (dtype, width, tensors, stages)",
                     by_source_.size(), fmt::join(roots, " or "));
}

}  // namespace fusejit::detail
