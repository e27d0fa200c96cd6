#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <string>

#include "runtime/compiling/acquire.hpp"

namespace fusejit::detail {

// Says why lookups found nothing: damage, or the target, templates or options of the nearest entry. It reads the
// labels of up to `most_entries` entries once, when it first needs to. Safe from any thread.
class MissExplainer {
 public:
  // Keeps a miss as cheap in a huge cache as in a small one. Other targets are found in a cache of any size.
  static constexpr std::size_t kEntriesForOneMiss = 256;

  explicit MissExplainer(const cache::Store& store, std::size_t most_entries = SIZE_MAX)
      : store_(store), most_entries_(most_entries) {}

  std::string explain(const Lookup& miss, const Key& key);

 private:
  void scan();

  const cache::Store& store_;
  std::size_t most_entries_;
  std::once_flag scanned_;
  std::string scan_error_;
  std::multimap<std::string, cache::Labels> by_source_;
};

}  // namespace fusejit::detail
