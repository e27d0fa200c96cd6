#include "runtime/compiling/acquire.hpp"

#include <fmt/core.h>

#include <chrono>
#include <memory>
#include <system_error>

#include "cache/trust.hpp"
#include "runtime/compiling/compiler.hpp"
#include "runtime/compiling/miss_explainer.hpp"

namespace fusejit::detail {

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
    } catch (const cache::UntrustedEntry& error) {
      result.fault = fmt::format("{} is not trusted: {}", folder->path_of(key.whole).string(), error.what());
    } catch (const cache::BadEntry& error) {
      result.fault = fmt::format("{} is damaged: {}", folder->path_of(key.whole).string(), error.what());
    } catch (const std::system_error& error) {
      result.disk_error = error.what();
    }
  }
  return result;
}

Acquired acquire(const Program& program, const Key& key, const cache::Store& store, const AcquirePolicy& policy,
                 Monitor& monitor) {
  const auto disk_failed = [&](std::string_view cause) {
    if (policy.must_store) throw CacheError(fmt::format("{}. Choose a cache folder that can be written", cause));
    monitor.disk_failed(cause);
  };

  Lookup found = look_up(key, store, policy.objection);
  if (!found.binary && !policy.may_compile) {
    throw CacheError(fmt::format(
        "the kernel \"{}\" for {} is not in the cache, and on_miss is fail: {}. Run `fusejit prewarm`", program.summary,
        key.target, MissExplainer(store, MissExplainer::kEntriesForOneMiss).explain(found, key)));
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
  const Target known = target_to_compile(program.target);
  const std::string stand_in = known != program.target ? fmt::format(", as {}, the nearest target that NVRTC {} knows",
                                                                     known.name(), result.binary.nvrtc_version)
                                                       : "";
  monitor.log(LogLevel::info, fmt::format("compiled {} for {} in {:.0f} ms{}", program.summary, key.target,
                                          elapsed.count() * 1e3, stand_in));
  try {
    store.writable.publish(to_cache_entry(program, key, result.binary), store.max_bytes);
  } catch (const std::runtime_error& error) {
    disk_failed(error.what());
  }
  return result;
}

}  // namespace fusejit::detail
