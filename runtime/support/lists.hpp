#pragma once

#include <set>
#include <vector>

namespace fusejit::detail {

// Each value where it first occurs.
template <class T>
std::vector<T> without_repeats(const std::vector<T>& values) {
  std::vector<T> distinct;
  std::set<T> seen;
  for (const T& value : values) {
    if (seen.insert(value).second) distinct.push_back(value);
  }
  return distinct;
}

}  // namespace fusejit::detail
