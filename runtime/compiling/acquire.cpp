#include "runtime/compiling/acquire.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <chrono>
#include <memory>
#include <set>
#include <system_error>

#include "runtime/compiling/compiler.hpp"

namespace fusejit::detail {
namespace {

// What the entries with the same source as a missing one have in its place.
struct Relatives {
  std::size_t entries = 0;
  std::set<std::string> other_targets;
  std::set<std::string> other_options;
  bool other_headers = false;
};

Relatives find_relatives(const Key& key, const cache::Store& store) {
  Relatives found;
  for (const cache::Folder* folder : store.layers()) {
    for (const cache::StoredFile& file : folder->list()) {
      ++found.entries;
      cache::Labels labels = cache::peek_labels(file).value_or(cache::Labels{});
      if (labels["source"] != key.source) continue;
      if (labels["headers"] != key.headers) {
        found.other_headers = true;
      } else if (labels["options"] != key.options) {
        found.other_options.insert(labels["options"]);
      } else {
        found.other_targets.insert(labels["target"]);
      }
    }
  }
  return found;
}

}  // namespace

Lookup look_up(const Key& key, const cache::Store& store, const Objection& objection) {
  Lookup result;
  for (const cache::Folder* folder : store.layers()) {
    try {
      std::optional<cache::Entry> entry = folder->find(key.whole);
      if (!entry) continue;
      Binary binary = to_binary(std::move(*entry));
      if (const auto reason = objection ? objection(binary) : std::nullopt) {
        result.fault = fmt::format("{} does not serve: {}", folder->path_of(key.whole).string(), *reason);
        continue;
      }
      result.binary = std::move(binary);
      result.folder = folder;
      break;
    } catch (const cache::BadEntry& error) {
      result.fault = fmt::format("{} is damaged: {}", folder->path_of(key.whole).string(), error.what());
    } catch (const std::system_error& error) {
      result.disk_error = error.what();
    }
  }
  return result;
}

std::string explain_miss(const Lookup& miss, const Key& key, const cache::Store& store) {
  if (!miss.fault.empty()) return miss.fault;
  if (!miss.disk_error.empty()) return miss.disk_error;
  Relatives relatives;
  try {
    relatives = find_relatives(key, store);
  } catch (const std::system_error& error) {
    return error.what();
  }
  if (!relatives.other_targets.empty()) {
    return fmt::format("it is cached for the target {}, but not for {}", fmt::join(relatives.other_targets, ", "),
                       key.target);
  }
  if (!relatives.other_options.empty()) {
    return fmt::format("it is cached with the compiler options {}, but not with {}", *relatives.other_options.begin(),
                       key.options);
  }
  if (relatives.other_headers) {
    return "it is cached from other templates: another release's, or a file has been edited since";
  }
  std::vector<std::string> roots;
  for (const cache::Folder* folder : store.layers()) roots.push_back(folder->root().string());
  if (relatives.entries == 0) return fmt::format("there are no entries in {}", fmt::join(roots, " or "));
  return fmt::format("none of the {} entries in {} is for an op with these options (dtype, width, tensors, stages)",
                     relatives.entries, fmt::join(roots, " or "));
}

Acquired acquire(const Program& program, const Key& key, const cache::Store& store, const AcquirePolicy& policy,
                 Monitor& monitor) {
  const auto disk_failed = [&](std::string_view cause) {
    if (policy.must_store) throw CacheError(fmt::format("{}. Choose a cache folder that can be written", cause));
    monitor.disk_failed(cause);
  };

  Lookup found = look_up(key, store, policy.objection);
  if (!found.binary && !policy.may_compile) {
    throw CacheError(
        fmt::format("the kernel \"{}\" for {} is not in the cache, and on_miss is fail: {}. Run `fusejit prewarm`",
                    program.summary, key.target, explain_miss(found, key, store)));
  }
  std::unique_ptr<cache::FileLock> lock;
  if (!found.binary) {
    try {
      // NOLINTNEXTLINE(modernize-make-unique): a lock cannot be moved
      lock.reset(new cache::FileLock(store.writable.lock(key.whole, store.lock_patience)));
      found = look_up(key, store, policy.objection);
    } catch (const std::system_error& error) {
      disk_failed(error.what());
    }
  }
  if (!found.disk_error.empty() && !policy.must_store) monitor.disk_failed(found.disk_error);
  if (found.binary) {
    if (found.folder == &store.writable) store.writable.mark_used(key.whole);
    monitor.count({.disk_hits = 1});
    monitor.log(LogLevel::debug,
                fmt::format("found {} in {}", program.summary, found.folder->path_of(key.whole).string()));
    return {.binary = std::move(*found.binary)};
  }

  if (!found.fault.empty()) {
    monitor.log(policy.must_store ? LogLevel::info : LogLevel::warning, found.fault + "; rebuilding it");
  }
  const auto start = std::chrono::steady_clock::now();
  Acquired result{.binary = compile(program), .compiled = true};
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  monitor.count({.compiles = 1, .compile_seconds = elapsed.count()});
  monitor.log(LogLevel::info,
              fmt::format("compiled {} for {} in {:.0f} ms", program.summary, key.target, elapsed.count() * 1e3));
  try {
    store.writable.publish(to_cache_entry(program, key, result.binary), store.max_bytes);
  } catch (const std::runtime_error& error) {
    disk_failed(error.what());
  }
  return result;
}

}  // namespace fusejit::detail
