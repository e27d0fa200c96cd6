#pragma once

#include <map>
#include <mutex>
#include <string>

#include "runtime/compiling/acquire.hpp"

namespace fusejit::detail {

// Says why lookups found nothing: damage, or the target, templates or options of the nearest entry. It scans the
// store once, when it first needs to. Safe from any thread.
class MissExplainer {
 public:
  explicit MissExplainer(const cache::Store& store) : store_(store) {}

  std::string explain(const Lookup& miss, const Key& key);

 private:
  void scan();

  const cache::Store& store_;
  std::once_flag scanned_;
  std::string scan_error_;
  std::multimap<std::string, cache::Labels> by_source_;
};

}  // namespace fusejit::detail
