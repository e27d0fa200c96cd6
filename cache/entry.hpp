// One cached item as a file:
//
//   entry    = "fusejit-entry " version "\n" checksum "\n" body
//   version  = "1"
//   checksum = the digest of body
//   body     = key "\n" *label "\n" payload
//   label    = name " " value "\n"     ; no space in a name, and no line break in either
//
// The text before the payload takes at most kMaxHeaderBytes. Readers keep labels that they do not know.
#pragma once

#include <cstddef>
#include <map>
#include <stdexcept>
#include <string>
#include <string_view>

namespace fusejit::cache {

inline constexpr std::size_t kMaxHeaderBytes = std::size_t{16} << 10;
inline constexpr std::size_t kMaxEntryBytes = std::size_t{256} << 20;

using Labels = std::map<std::string, std::string, std::less<>>;

struct Entry {
  std::string key;
  Labels labels;
  std::string payload;
};

class BadEntry : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Not damage: a later release wrote it, and may still use it.
class NewerEntry : public BadEntry {
 public:
  using BadEntry::BadEntry;
};

// Each of these throws BadEntry.
std::string encode(const Entry& entry);
Entry decode(std::string_view file);

// The key and the labels from the start of a file, unchecked.
Entry decode_header(std::string_view start);

}  // namespace fusejit::cache
