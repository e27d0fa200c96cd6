#include <fmt/chrono.h>

#include <system_error>

#include "cache/trust.hpp"
#include "tools/commands/selection.hpp"

namespace fusejit::tools {
namespace {

struct Fault {
  bool is_damage;  // or else the entry is not trusted, and may yet serve its owner
  std::string cause;
};

// Nothing for a sound entry, and for one that a later release wrote or that has just been evicted.
std::optional<Fault> fault_of(const cache::Folder& folder, const cache::StoredFile& file) {
  try {
    if (std::optional<cache::Entry> entry = folder.find(file.key)) detail::to_binary(std::move(*entry));
    return std::nullopt;
  } catch (const cache::NewerEntry&) {
    return std::nullopt;
  } catch (const cache::UntrustedEntry& error) {
    return Fault{false, error.what()};
  } catch (const cache::BadEntry& error) {
    return Fault{true, error.what()};
  }
}

double megabytes(std::uint64_t bytes) { return static_cast<double>(bytes) / 1e6; }

}  // namespace

int cache_list_command(const Flags& flags, Console console) {
  const Selection selection(flags);
  for (const cache::Folder* folder : selection.store().layers()) {
    const std::vector<cache::StoredFile> files = folder->list();
    std::uint64_t bytes = 0;
    for (const cache::StoredFile& file : files) {
      bytes += file.bytes;
      cache::Labels labels = cache::peek_labels(file).value_or(cache::Labels{{"summary", "(unreadable)"}});
      console.out << fmt::format("{}  {:<6} {:>4} KiB  {:%F %RZ}  NVRTC {}  {}\n", file.key,
                                 printable(labels["target"]), file.bytes >> 10,
                                 fmt::gmtime(std::chrono::system_clock::to_time_t(file.used)),
                                 printable(labels["nvrtc"]), printable(labels["summary"]));
    }
    console.out << fmt::format("{} entries, {:.1f} MB, in {}\n", files.size(), megabytes(bytes),
                               folder->root().string());
  }
  return kDone;
}

int cache_verify_command(const Flags& flags, Console console) {
  const Selection selection(flags);
  bool sound = true;
  for (const cache::Folder* folder : selection.store().layers()) {
    const std::vector<cache::StoredFile> files = folder->list();
    std::size_t damaged = 0;
    for (const cache::StoredFile& file : files) {
      const std::optional<Fault> fault = fault_of(*folder, file);
      if (!fault) continue;
      sound = false;
      damaged += fault->is_damage ? 1 : 0;
      console.out << fmt::format("{} is {}: {}\n", file.path.string(), fault->is_damage ? "damaged" : "not trusted",
                                 fault->cause);
    }
    console.out << fmt::format("{} entries, {} damaged, in {}\n", files.size(), damaged, folder->root().string());
  }
  if (!sound) {
    console.err
        << "fusejit: `fusejit prewarm` rebuilds these entries, and `fusejit cache prune` removes damaged ones\n";
  }
  return sound ? kDone : kFailed;
}

int cache_prune_command(const Flags& flags, Console console) {
  const Selection selection(flags);
  const cache::Folder& folder = selection.store().writable;
  std::size_t damaged = 0;
  for (const cache::StoredFile& file : folder.list()) {
    const std::optional<Fault> fault = fault_of(folder, file);
    if (fault && fault->is_damage && std::filesystem::remove(file.path)) ++damaged;
  }
  const cache::PruneResult result = folder.prune(selection.store().max_bytes);
  console.out << fmt::format("removed {} damaged and {} least recently used; {} entries, {:.1f} MB, remain in {}\n",
                             damaged, result.removed, result.kept, megabytes(result.kept_bytes),
                             folder.root().string());
  return kDone;
}

}  // namespace fusejit::tools
