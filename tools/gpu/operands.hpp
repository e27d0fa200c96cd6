// The tensors of one launch, in device memory.
#pragma once

#include <map>

#include "runtime/api/front.hpp"
#include "tools/gpu/session.hpp"
#include "tools/reference/random_inputs.hpp"

namespace fusejit::tools {

// Where a tensor lies in its buffer, in elements.
struct Placement {
  std::int64_t offset = 0;
  Dims strides{};
};

class DeviceTensor {
 public:
  DeviceTensor(DType dtype, const Dims& shape, const Placement& placement = {});

  [[nodiscard]] const Tensor& view() const { return view_; }
  [[nodiscard]] const DeviceBuffer& buffer() const { return buffer_; }

  // The bytes between the elements become poison.
  void upload(const HostTensor& tensor) const;
  [[nodiscard]] HostTensor download() const;

 private:
  template <class Visit>
  void for_each_run(const Visit& visit) const;

  Placement placement_;
  DeviceBuffer buffer_;
  Tensor view_;
};

class Operands {
 public:
  // The outputs, but for the caches, and the scratch memory start poisoned.
  Operands(const OpSpec& spec, const Op& op, const HostTensors& inputs,
           const std::map<Role, Placement>& placements = {});

  [[nodiscard]] const detail::OperandList& list() const { return list_; }
  // For an op whose tensors are all members of that struct.
  [[nodiscard]] LaunchArgs args() const;
  [[nodiscard]] const DeviceTensor& tensor(Role role) const { return tensors_.at(role); }
  [[nodiscard]] HostTensors download_outputs() const;

 private:
  std::map<Role, DeviceTensor> tensors_;
  DeviceBuffer scratch_;
  detail::OperandList list_;
};

// Every input read once and every output written once. Tables, caches and counted rows count with what the launch
// touches.
std::size_t bytes_moved(const OpSpec& spec, const HostTensors& inputs);

}  // namespace fusejit::tools
