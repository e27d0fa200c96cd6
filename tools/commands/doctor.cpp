#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "cache/digest.hpp"
#include "runtime/compiling/compiler.hpp"
#include "runtime/compiling/nvrtc_library.hpp"
#include "runtime/driver/function.hpp"
#include "runtime/planning/render.hpp"
#include "tools/commands/selection.hpp"

namespace fusejit::tools {
namespace {

using namespace detail;

std::string describe_folder(const cache::Folder& folder) {
  static_cast<void>(folder.find(cache::digest("")));  // fails as a lookup would
  return fmt::format("{} ({} entries)", folder.root().string(), folder.list().size());
}

std::string describe_writable(const cache::Store& store) {
  std::string text = fmt::format("{}, capped at {} bytes", describe_folder(store.writable), store.max_bytes);
  if (const auto part = store.writable.unwritable_part()) {
    text += fmt::format(
        "; this user cannot write to {}, so new kernels stay in memory. If they should be stored, put "
        "the cache's users in one group, and run `chgrp -R GROUP` and `chmod -R g+rwX,o-w` on the cache",
        part->string());
  }
  return text;
}

std::string describe_gpus() {
  std::string text = "for CUDA " + driver().version();
  for (const Device& device : all_devices()) {
    text += fmt::format("\nGPU: {}, {}, {} SMs{}", device.name, device.target.name(), device.sms,
                        device.target < kOldestTarget ? "; too old for fusejit" : "");
  }
  return text;
}

// Shows up a compiler and a driver that do not suit each other.
std::string try_compile_and_load() {
  CUcontext context = context_or_default(nullptr);
  const Device device = device_of(context);
  const Binary binary = compile(render_all(validated({.shape = {1}}), device.target).front());
  load_function(binary.cubin, binary.symbol, context, device);
  return "a kernel for " + device.target.name() + " compiled and loaded";
}

}  // namespace

int doctor_command(const Flags& flags, Console console) {
  const Selection selection(flags);
  console.out << "fusejit " FUSEJIT_VERSION "\n";
  const auto report = [&](std::string_view topic, const auto& describe) {
    try {
      console.out << fmt::format("{}: {}\n", topic, describe());
      return true;
    } catch (const std::runtime_error& error) {
      console.out << fmt::format("{}: not usable: {}\n", topic, error.what());
      return false;
    }
  };

  const bool launches = report("driver", describe_gpus);
  const bool compiles = report("NVRTC", [] {
    const NvrtcLibrary& nvrtc = nvrtc_library();
    return fmt::format("{} at {}, for sm_{}", nvrtc.version(), nvrtc.path, fmt::join(nvrtc.architectures, " sm_"));
  });
  // A build machine needs no driver, and a prewarmed server no compiler.
  bool healthy = launches && compiles ? report("together", try_compile_and_load) : launches || compiles;
  healthy = report("cache", [&] { return describe_writable(selection.store()); }) && healthy;
  for (const cache::Folder& folder : selection.store().read_only) {
    healthy = report("read-only cache", [&] { return describe_folder(folder); }) && healthy;
  }
  console.out << fmt::format("this machine {} compile kernels, and {} launch them\n", compiles ? "can" : "cannot",
                             launches ? "can" : "cannot");
  if (flags.self_test) healthy = self_test_command(flags, console) == kDone && healthy;
  return healthy ? kDone : kFailed;
}

}  // namespace fusejit::tools
