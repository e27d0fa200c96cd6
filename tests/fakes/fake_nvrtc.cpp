// A compiler that takes no time. Its "cubin" names the source, for the fake driver and the emulator.
//
//   FAKE_NVRTC_MAJOR     its version; default 12
//   FAKE_NVRTC_LOG       a file that gets a byte as each compile starts
//   FAKE_NVRTC_HOLD      a compile does not end while this file exists
//   FAKE_NVRTC_DELAY_MS  how long each compile takes
//   FAKE_NVRTC_FAIL      compiles fail
#include <nvrtc.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <thread>

#include "cache/digest.hpp"

// NOLINTBEGIN(readability-identifier-naming,bugprone-reserved-identifier): NVRTC's own names
struct _nvrtcProgram {
  std::string source;
  std::string cubin{};
  std::string ptx{};
  std::string log{};
};

namespace {

constexpr std::array kArchitectures{75, 80, 86, 87, 89, 90, 100, 120};
constexpr std::size_t kCubinBytes = 6000;

int setting(const char* name, int fallback) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoi(text) : fallback;
}

template <class T, class Value>
nvrtcResult give(T* into, Value value) {
  *into = value;
  return NVRTC_SUCCESS;
}

nvrtcResult give_text(char* into, const std::string& text) { return give(std::ranges::copy(text, into).out, '\0'); }

}  // namespace

nvrtcResult nvrtcVersion(int* major, int* minor) {
  *major = setting("FAKE_NVRTC_MAJOR", 12);
  return give(minor, 0);
}

const char* nvrtcGetErrorString(nvrtcResult /*result*/) { return "NVRTC_ERROR_FAKE"; }
nvrtcResult nvrtcGetNumSupportedArchs(int* numArchs) { return give(numArchs, static_cast<int>(kArchitectures.size())); }

nvrtcResult nvrtcGetSupportedArchs(int* supportedArchs) {
  std::ranges::copy(kArchitectures, supportedArchs);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram* prog, const char* src, const char* /*name*/, int /*count*/,
                               const char* const* /*headers*/, const char* const* /*names*/) {
  return give(prog, new _nvrtcProgram{src});
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* prog) {
  delete *prog;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram prog, int numOptions, const char* const* options) {
  if (const char* log = std::getenv("FAKE_NVRTC_LOG")) std::ofstream(log, std::ios::app) << '.';
  std::this_thread::sleep_for(std::chrono::milliseconds(setting("FAKE_NVRTC_DELAY_MS", 0)));
  const char* hold = std::getenv("FAKE_NVRTC_HOLD");
  while (hold != nullptr && std::filesystem::exists(hold)) std::this_thread::sleep_for(std::chrono::milliseconds(2));
  if (setting("FAKE_NVRTC_FAIL", 0) != 0) {
    prog->log = "error: told to fail\n";
    return NVRTC_ERROR_COMPILATION;
  }

  const std::string target = *std::find_if(
      options, options + numOptions, [](std::string_view option) { return option.starts_with("--gpu-architecture"); });
  prog->cubin = "fake " + std::to_string(setting("FAKE_NVRTC_MAJOR", 12)) + " " + target.substr(target.find('_') + 1) +
                " #" + fusejit::cache::digest(prog->source);
  prog->cubin.resize(kCubinBytes, ' ');
  // An op's source ends with its kernel.
  if (const std::size_t end = prog->source.rfind("(FUSEJIT_ARGUMENT"); end != std::string::npos) {
    const std::size_t begin = prog->source.rfind(' ', end);
    prog->ptx = ".entry" + prog->source.substr(begin, end - begin) + "()\n";
  }
  prog->ptx += ".entry lowered(.param .u64 to, .param .u64 from, .param .u64 count)\n";
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcAddNameExpression(nvrtcProgram /*prog*/, const char* const /*expression*/) { return NVRTC_SUCCESS; }
nvrtcResult nvrtcGetLoweredName(nvrtcProgram /*prog*/, const char* const /*expression*/, const char** lowered_name) {
  return give(lowered_name, "lowered");
}
nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram prog, size_t* logSizeRet) {
  return give(logSizeRet, prog->log.size() + 1);
}
nvrtcResult nvrtcGetProgramLog(nvrtcProgram prog, char* log) { return give_text(log, prog->log); }
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram prog, size_t* cubinSizeRet) {
  return give(cubinSizeRet, prog->cubin.size() + 1);
}
nvrtcResult nvrtcGetCUBIN(nvrtcProgram prog, char* cubin) { return give_text(cubin, prog->cubin); }
nvrtcResult nvrtcGetPTXSize(nvrtcProgram prog, size_t* ptxSizeRet) { return give(ptxSizeRet, prog->ptx.size() + 1); }
nvrtcResult nvrtcGetPTX(nvrtcProgram prog, char* ptx) { return give_text(ptx, prog->ptx); }
// NOLINTEND(readability-identifier-naming,bugprone-reserved-identifier)
