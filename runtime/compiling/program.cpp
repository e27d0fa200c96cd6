#include "runtime/compiling/program.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <sstream>

#include "cache/digest.hpp"

namespace fusejit::detail {
namespace {

// Lengths keep one part from running into the next.
std::string framed(std::string_view part) { return fmt::format("{}:{}", part.size(), part); }

std::string digest_of(const std::vector<SourceFile>& headers) {
  std::string all;
  for (const SourceFile& header : headers) all += framed(header.name) + header.contents->digest;
  return cache::digest(all);
}

}  // namespace

SourceText::SourceText(std::string whole) : text(std::move(whole)), digest(cache::digest(text)) {}

std::vector<std::string> code_options(const Program& program) {
  std::vector<std::string> options{"--std=c++20", "--device-as-default-execution-space",
                                   fmt::format("--fmad={}", program.fuse_multiply_add)};
  if (program.converts_to_fp4) options.emplace_back("-DFUSEJIT_HAS_E2M1");
  return options;
}

Key::Key(const Program& program)
    : source(cache::digest(framed(program.entry) + program.source)),
      headers(digest_of(program.headers)),
      options(fmt::format("{}", fmt::join(code_options(program), " "))),
      target(program.target.name()),
      whole(whole_for(target)) {}

std::string Key::whole_for(const std::string& other_target) const {
  return cache::digest(source + headers + framed(options) + other_target);
}

cache::Entry to_cache_entry(const Program& program, const Key& key, const Binary& binary) {
  return {.key = key.whole,
          .labels = {{"summary", program.summary},
                     {"source", key.source},
                     {"headers", key.headers},
                     {"options", key.options},
                     {"target", key.target},
                     {"symbol", binary.symbol},
                     {"parameters", fmt::format("{}", fmt::join(binary.parameter_bytes, " "))},
                     {"nvrtc", binary.nvrtc_version},
                     {"registers", std::to_string(binary.registers)},
                     {"spills", std::to_string(binary.spill_bytes)}},
          .payload = binary.cubin};
}

Binary to_binary(cache::Entry entry) {
  const auto label = [&](std::string_view name) {
    const auto found = entry.labels.find(name);
    if (found == entry.labels.end()) throw cache::BadEntry(fmt::format("it lacks the label {}", name));
    return found->second;
  };
  Binary binary{.cubin = std::move(entry.payload),
                .symbol = label("symbol"),
                .parameter_bytes = {},
                .nvrtc_version = label("nvrtc")};
  std::istringstream(label("registers")) >> binary.registers;
  std::istringstream(label("spills")) >> binary.spill_bytes;
  std::istringstream parameters(label("parameters"));
  for (std::size_t bytes = 0; parameters >> bytes;) binary.parameter_bytes.push_back(bytes);
  return binary;
}

}  // namespace fusejit::detail
