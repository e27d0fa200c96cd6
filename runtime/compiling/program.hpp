// What goes into NVRTC, what comes out, and the key that joins them in the cache.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "cache/entry.hpp"
#include "runtime/spec/target.hpp"

namespace fusejit::detail {

struct SourceText {
  explicit SourceText(std::string whole);

  std::string text;
  std::string digest;
};

struct SourceFile {
  std::string name;                            // as an #include spells it
  std::shared_ptr<const SourceText> contents;  // shared, since a kernel includes some 100 KB
};

struct Program {
  Target target;
  std::string entry;                 // the kernel's name
  bool entry_is_expression = false;  // a C++ name, which NVRTC instantiates and mangles
  // Built-in kernels spell out each fused operation, so that all variants of an op round alike.
  bool fuse_multiply_add = true;
  bool converts_to_fp4 = false;  // by the instruction, which the target has only with a suffix
  std::string source{};
  std::vector<SourceFile> headers{};
  std::string summary{};  // for people
};

// The options that affect the code, apart from the target.
std::vector<std::string> code_options(const Program& program);

// The key holds no path and no version of NVRTC or the driver, so a cache can move, and a hit needs no
// compiler. Entries record its parts, which lets a miss be explained.
struct Key {
  explicit Key(const Program& program);

  // What `whole` would be with another target.
  [[nodiscard]] std::string whole_for(const std::string& other_target) const;

  std::string source;
  std::string headers;
  std::string options;
  std::string target;
  std::string whole;
};

struct Binary {
  std::string cubin;
  std::string symbol;
  std::vector<std::size_t> parameter_bytes;
  std::string nvrtc_version;
  int registers = 0;
  int spill_bytes = 0;  // of local memory: spilled registers, and arrays that did not stay in them
};

// The labels are summary, source, headers, options, target, symbol, parameters, nvrtc, registers and spills.
cache::Entry to_cache_entry(const Program& program, const Key& key, const Binary& binary);

// Throws cache::BadEntry.
Binary to_binary(cache::Entry entry);

}  // namespace fusejit::detail
