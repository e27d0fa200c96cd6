#pragma once

#include <nvrtc.h>

#include <string>
#include <vector>

namespace fusejit::detail {

#define FUSEJIT_NVRTC_FUNCTIONS(X) \
  X(Version)                       \
  X(GetErrorString)                \
  X(GetNumSupportedArchs)          \
  X(GetSupportedArchs)             \
  X(CreateProgram)                 \
  X(DestroyProgram)                \
  X(AddNameExpression)             \
  X(CompileProgram)                \
  X(GetProgramLogSize)             \
  X(GetProgramLog)                 \
  X(GetCUBINSize)                  \
  X(GetCUBIN)                      \
  X(GetPTXSize)                    \
  X(GetPTX)                        \
  X(GetLoweredName)

// NVRTC, opened on first need and never closed.
struct NvrtcLibrary {
#define FUSEJIT_DECLARE(name) decltype(&nvrtc##name) name = nullptr;  // NOLINT(bugprone-macro-parentheses)
  FUSEJIT_NVRTC_FUNCTIONS(FUSEJIT_DECLARE)
#undef FUSEJIT_DECLARE

  std::string path;
  int major = 0;
  int minor = 0;
  std::vector<int> architectures;

  [[nodiscard]] std::string version() const;
  [[nodiscard]] bool at_least(int wanted_major, int wanted_minor) const;
};

// Throws a CompileError that says how to get NVRTC. A failure is not remembered.
const NvrtcLibrary& nvrtc_library();

}  // namespace fusejit::detail
