// Gets a program's binary from the disk cache, or else from the compiler.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "cache/store.hpp"
#include "runtime/compiling/program.hpp"
#include "runtime/support/monitor.hpp"

namespace fusejit::detail {

// Why a cached binary will not do, or nothing if it will.
using Objection = std::function<std::optional<std::string>(const Binary&)>;

struct Lookup {
  std::optional<Binary> binary;
  const cache::Folder* folder = nullptr;  // where it was found
  std::string fault;                      // about an entry that was there and did not serve
  std::string disk_error;
};

// Takes no lock and writes nothing.
Lookup look_up(const Key& key, const cache::Store& store, const Objection& objection = {});

struct AcquirePolicy {
  bool may_compile = true;
  bool must_store = false;  // a disk failure is a CacheError, not a warning
  Objection objection{};
};

struct Acquired {
  Binary binary;
  bool compiled = false;
};

// Of all the threads and processes that want one kernel, one compiles it while the others wait, within
// the store's patience. Throws CacheError or CompileError.
Acquired acquire(const Program& program, const Key& key, const cache::Store& store, const AcquirePolicy& policy,
                 Monitor& monitor);

}  // namespace fusejit::detail
