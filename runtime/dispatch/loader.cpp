#include "runtime/dispatch/loader.hpp"

#include <fmt/core.h>

#include "runtime/compiling/acquire.hpp"
#include "runtime/compiling/nvrtc_library.hpp"
#include "runtime/driver/function.hpp"

namespace fusejit::detail {

Loader::Slot& Loader::slot_for(const std::string& key) {
  const std::scoped_lock lock(mutex_);
  return slots_[key];
}

LoadedKernel Loader::load(const Program& program, const Key& key, CUcontext context, const Device& device,
                          const Settings& settings, Monitor& monitor) {
  Slot& slot = slot_for(key.whole);
  const std::scoped_lock lock(slot.mutex);
  if (slot.binary) {
    monitor.count({.memory_hits = 1});
    return {load_function(slot.binary->cubin, slot.binary->symbol, context, device), slot.binary->parameter_bytes};
  }

  CUfunction function = nullptr;
  const Objection try_loading = [&](const Binary& binary) -> std::optional<std::string> {
    try {
      function = load_function(binary.cubin, binary.symbol, context, device);
      return std::nullopt;
    } catch (const RejectedCubin& error) {
      return fmt::format("the driver, which is for CUDA {}, rejects this code from NVRTC {}: {}", driver().version(),
                         binary.nvrtc_version, error.what());
    }
  };
  Acquired acquired = acquire(program, key, settings.store,
                              {.may_compile = settings.on_miss == OnMiss::compile, .objection = try_loading}, monitor);
  if (const auto reason = acquired.compiled ? try_loading(acquired.binary) : std::nullopt) {
    throw CompileError(
        fmt::format("{}. Update the driver, or set FUSEJIT_NVRTC to an NVRTC that is no newer than it, in place of {}",
                    *reason, nvrtc_library().path));
  }
  return {function, slot.binary.emplace(std::move(acquired.binary)).parameter_bytes};
}

}  // namespace fusejit::detail
