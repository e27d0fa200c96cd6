#include "runtime/spec/settings.hpp"

#include "runtime/spec/names.hpp"
#include "runtime/support/errors.hpp"
#include "runtime/support/lists.hpp"

namespace fusejit::detail {
namespace {

namespace fs = std::filesystem;

// Empty when the process has no home.
fs::path default_cache_dir() {
  if (const fs::path xdg = environment("XDG_CACHE_HOME").value_or(""); xdg.is_absolute()) return xdg / "fusejit";
  const auto home = environment("HOME");
  return home ? fs::path(*home) / ".cache" / "fusejit" : fs::path();
}

}  // namespace

RuntimeOptions overlay(RuntimeOptions first, const RuntimeOptions& second) {
  if (!first.cache_dir) first.cache_dir = second.cache_dir;
  if (!first.read_only_dirs) first.read_only_dirs = second.read_only_dirs;
  if (!first.max_bytes) first.max_bytes = second.max_bytes;
  if (!first.on_miss) first.on_miss = second.on_miss;
  if (!first.tuning) first.tuning = second.tuning;
  return first;
}

RuntimeOptions environment_options() {
  RuntimeOptions options;
  options.cache_dir = environment("FUSEJIT_CACHE_DIR");
  if (const auto on_miss = environment("FUSEJIT_ON_MISS")) {
    options.on_miss = within("FUSEJIT_ON_MISS", [&] { return parse_name<OnMiss>(*on_miss); });
  }
  return options;
}

Settings resolve_settings(const RuntimeOptions& options) {
  if (options.cache_dir && options.cache_dir->empty()) throw ConfigError("the cache folder's path is empty");
  Settings settings{.store = {.writable = options.cache_dir ? cache::Folder(fs::absolute(*options.cache_dir))
                                                            : cache::Folder(default_cache_dir(), /*owner_only=*/true),
                              .read_only = {}},
                    .on_miss = options.on_miss.value_or(OnMiss::compile)};
  for (const fs::path& path : without_repeats(options.read_only_dirs.value_or(std::vector<fs::path>{}))) {
    if (path.empty()) throw ConfigError("a read-only cache folder's path is empty");
    settings.store.read_only.emplace_back(fs::absolute(path));
  }
  settings.store.max_bytes = options.max_bytes.value_or(settings.store.max_bytes);
  if (options.tuning) settings.tuning = within("tuning", [&] { return Tuning::read(*options.tuning); });
  return settings;
}

}  // namespace fusejit::detail
