#pragma once

namespace fusejit::detail {

// Keeps exit() from destroying NVRTC's globals under a compile: it waits for the passes that exist, and no
// other thread gets one afterwards. Such a thread waits for the process to end, and gets a CompileError
// if it has not after some seconds.
class CompilePass {
 public:
  CompilePass();
  CompilePass(const CompilePass&) = delete;
  CompilePass& operator=(const CompilePass&) = delete;
  ~CompilePass();
};

}  // namespace fusejit::detail
