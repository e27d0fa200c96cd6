#pragma once

#include <nvrtc.h>

#include <string>
#include <vector>

namespace fusejit::detail {

#define FUSEJIT_NVRTC_FUNCTIONS(FUNCTION) \
  FUNCTION(Version)                       \
  FUNCTION(GetErrorString)                \
  FUNCTION(GetNumSupportedArchs)          \
  FUNCTION(GetSupportedArchs)             \
  FUNCTION(CreateProgram)                 \
  FUNCTION(DestroyProgram)                \
  FUNCTION(AddNameExpression)             \
  FUNCTION(CompileProgram)                \
  FUNCTION(GetProgramLogSize)             \
  FUNCTION(GetProgramLog)                 \
  FUNCTION(GetCUBINSize)                  \
  FUNCTION(GetCUBIN)                      \
  FUNCTION(GetPTXSize)                    \
  FUNCTION(GetPTX)                        \
  FUNCTION(GetLoweredName)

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
