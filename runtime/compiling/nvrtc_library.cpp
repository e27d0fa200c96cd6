#include "runtime/compiling/nvrtc_library.hpp"

#include <dlfcn.h>
#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <fusejit/runtime.hpp>
#include <memory>

#include "runtime/driver/version.hpp"
#include "runtime/support/text.hpp"

namespace fusejit::detail {
namespace {

namespace fs = std::filesystem;

constexpr int kOldestMajor = 12;

// Never destroyed: other threads may still use it while the process exits.
std::atomic<const fs::path*> preferred_library = nullptr;

void* open_first_found() {
  if (const auto path = environment("FUSEJIT_NVRTC")) {
    void* handle = ::dlopen(path->c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle != nullptr) return handle;
    throw CompileError(
        fmt::format("cannot load NVRTC from FUSEJIT_NVRTC: {}. Set it to the path of libnvrtc.so, or prewarm the cache",
                    ::dlerror()));
  }
  if (const fs::path* preferred = preferred_library) {
    if (void* handle = ::dlopen(preferred->c_str(), RTLD_NOW | RTLD_LOCAL)) return handle;
  }
  const fs::path toolkit = environment("CUDA_HOME").value_or("/usr/local/cuda");
  const auto open = [&](std::initializer_list<const char*> names) -> void* {
    for (const fs::path& folder : {fs::path(), toolkit / "lib64"}) {
      for (const char* name : names) {
        if (void* handle = ::dlopen((folder / name).c_str(), RTLD_NOW | RTLD_LOCAL)) return handle;
      }
    }
    return nullptr;
  };
  // A driver rejects code from a later major version. Prewarming for named targets must not load it to ask.
  if (driver_is_loaded() && driver_major_version() == kOldestMajor) {
    if (void* handle = open({"libnvrtc.so.12"})) return handle;
  }
  if (void* handle = open({"libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so"})) return handle;
  throw CompileError(
      "cannot find NVRTC (libnvrtc.so.13 or .12). Install the CUDA toolkit or NVIDIA's nvidia-cuda-nvrtc wheel and set "
      "FUSEJIT_NVRTC to the library's path, or prewarm the cache on a machine that has it");
}

std::unique_ptr<NvrtcLibrary> load() {
  void* handle = open_first_found();
  auto library = std::make_unique<NvrtcLibrary>();
  const auto resolve = [&]<class Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(::dlsym(handle, name));
    if (function != nullptr) return;
    throw CompileError(fmt::format("{}. Set FUSEJIT_NVRTC to the path of NVRTC 12.0 or later", ::dlerror()));
  };
#define FUSEJIT_RESOLVE(name) resolve(library->name, "nvrtc" #name);
  FUSEJIT_NVRTC_FUNCTIONS(FUSEJIT_RESOLVE)
#undef FUSEJIT_RESOLVE

  Dl_info where{};
  ::dladdr(reinterpret_cast<void*>(library->Version), &where);
  library->path = where.dli_fname;
  library->Version(&library->major, &library->minor);
  if (library->major < kOldestMajor) {
    throw CompileError(
        fmt::format("NVRTC {} at {} is too old; fusejit needs 12.0 or later", library->version(), library->path));
  }
  int count = 0;
  library->GetNumSupportedArchs(&count);
  library->architectures.resize(count);
  library->GetSupportedArchs(library->architectures.data());

  // NVRTC asks for this library by name alone, which fails in NVIDIA's wheels unless it is already loaded.
  const fs::path builtins = fs::path(library->path).replace_filename("libnvrtc-builtins.so." + library->version());
  ::dlopen(builtins.c_str(), RTLD_NOW | RTLD_LOCAL);
  return library;
}

}  // namespace

std::string NvrtcLibrary::version() const { return fmt::format("{}.{}", major, minor); }

bool NvrtcLibrary::at_least(int wanted_major, int wanted_minor) const {
  return std::pair(major, minor) >= std::pair(wanted_major, wanted_minor);
}

const NvrtcLibrary& nvrtc_library() {
  // Never destroyed: other threads may still use it while the process exits.
  static const NvrtcLibrary* const library = load().release();
  return *library;
}

}  // namespace fusejit::detail

void fusejit::prefer_nvrtc(const std::filesystem::path& library) {
  detail::preferred_library = new std::filesystem::path(library);
}
