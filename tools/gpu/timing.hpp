// The timing method of docs/performance.md. Times are in microseconds a launch.
#pragma once

#include <fusejit/runtime.hpp>
#include <vector>

#include "tools/gpu/operands.hpp"

namespace fusejit::tools {

// 2 to 64 copies of a launch's tensors, enough for 256 MiB where 64 allow it, so that L2 holds none for long.
std::vector<Operands> rotating_operands(const OpSpec& spec, const Op& op, const HostTensors& inputs);

// The sets may have been made for the same spec with another plan.
double time_op(const Op& op, const std::vector<Operands>& sets);

// The faster of a kernel and a device-to-device copy that read half of some bytes and write half.
class CopyFloor {
 public:
  CopyFloor();
  [[nodiscard]] double time(std::size_t bytes) const;

 private:
  Kernel kernel_;
};

}  // namespace fusejit::tools
