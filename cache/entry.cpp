#include "cache/entry.hpp"

#include <fmt/core.h>

#include "cache/digest.hpp"

namespace fusejit::cache {
namespace {

constexpr std::string_view kMagic = "fusejit-entry ";
constexpr std::string_view kVersion = "1";
constexpr std::size_t kBodyOffset = kMagic.size() + kVersion.size() + kDigestLength + 2;

std::string_view take_line(std::string_view& text) {
  const std::size_t end = text.find('\n');
  if (end == std::string_view::npos) throw BadEntry("its header is cut short");
  const std::string_view line = text.substr(0, end);
  text.remove_prefix(end + 1);
  return line;
}

struct Header {
  Entry entry;
  std::string_view checksum;
  std::size_t bytes = 0;
};

Header parse_header(std::string_view file) {
  if (!file.starts_with(kMagic)) throw BadEntry("it does not start as a cache entry does");
  const std::string_view start = file.substr(0, kMaxHeaderBytes);
  std::string_view rest = start.substr(kMagic.size());
  if (const std::string_view version = take_line(rest); version != kVersion) {
    if (version.empty() || version.size() > 4 || version.find_first_not_of("0123456789") != std::string_view::npos) {
      throw BadEntry("its format version is not a number");
    }
    throw NewerEntry(fmt::format("it has format version {}, and this release reads {}", version, kVersion));
  }

  Header header;
  header.checksum = take_line(rest);
  header.entry.key = take_line(rest);
  if (!is_digest(header.checksum) || !is_digest(header.entry.key)) throw BadEntry("its header is altered");
  for (std::string_view line = take_line(rest); !line.empty(); line = take_line(rest)) {
    const std::size_t space = line.find(' ');
    if (space == std::string_view::npos) throw BadEntry("its header is altered");
    header.entry.labels.emplace(line.substr(0, space), line.substr(space + 1));
  }
  header.bytes = start.size() - rest.size();
  return header;
}

}  // namespace

std::string encode(const Entry& entry) {
  std::string body = entry.key + '\n';
  for (const auto& [name, value] : entry.labels) {
    if (name.find_first_of(" \n") != std::string::npos || value.find('\n') != std::string::npos) {
      throw BadEntry(fmt::format("the label \"{}\" does not fit on a line", name));
    }
    body += fmt::format("{} {}\n", name, value);
  }
  body += '\n';
  const std::size_t header_bytes = kBodyOffset + body.size();
  if (header_bytes > kMaxHeaderBytes || header_bytes + entry.payload.size() > kMaxEntryBytes) {
    throw BadEntry("it is too large for the cache");
  }
  body += entry.payload;
  return fmt::format("{}{}\n{}\n", kMagic, kVersion, digest(body)) + body;
}

Entry decode(std::string_view file) {
  Header header = parse_header(file);
  if (digest(file.substr(kBodyOffset)) != header.checksum) {
    throw BadEntry("its checksum does not match: it is truncated or altered");
  }
  header.entry.payload = file.substr(header.bytes);
  return std::move(header.entry);
}

Entry decode_header(std::string_view start) { return parse_header(start).entry; }

}  // namespace fusejit::cache
