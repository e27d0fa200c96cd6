#include "tools/gpu/operands.hpp"

#include <algorithm>
#include <cstring>

#include "tools/ops/family.hpp"
#include "tools/reference/row_counts.hpp"

namespace fusejit::tools {
namespace {

std::size_t buffer_elements(const Dims& shape, const Placement& placement) {
  std::int64_t extent = detail::product(shape);
  if (extent == 0) return 0;
  if (placement.strides.rank() != 0) {
    extent = 1;
    for (int axis = 0; axis < shape.rank(); ++axis) extent += (shape[axis] - 1) * placement.strides[axis];
  }
  return placement.offset + extent;
}

}  // namespace

DeviceTensor::DeviceTensor(DType dtype, const Dims& shape, const Placement& placement)
    : placement_(placement), buffer_(buffer_elements(shape, placement) * size_of(dtype)) {
  if (buffer_.size() == 0) placement_.offset = 0;
  view_ = {buffer_.data() + placement_.offset * size_of(dtype), dtype, shape, placement.strides};
}

// Visits each run of adjacent elements, with its byte offsets when packed and in the buffer, and its bytes.
template <class Visit>
void DeviceTensor::for_each_run(const Visit& visit) const {
  const int last = view_.shape.rank() - 1;
  const std::int64_t run = placement_.strides[last] == 1 ? view_.shape[last] : 1;
  const std::int64_t count = detail::product(view_.shape);
  const std::size_t size = size_of(view_.dtype);
  for (std::int64_t index = 0; index < count; index += run) {
    std::int64_t place = placement_.offset;
    std::int64_t rest = index;
    for (int axis = last; axis >= 0; --axis) {
      place += rest % view_.shape[axis] * placement_.strides[axis];
      rest /= view_.shape[axis];
    }
    visit(index * size, place * size, run * size);
  }
}

void DeviceTensor::upload(const HostTensor& tensor) const {
  const std::size_t size = size_of(view_.dtype);
  if (placement_.strides.rank() == 0) {
    buffer_.upload(placement_.offset * size, tensor.bytes);
    return;
  }
  std::string image(buffer_.size(), static_cast<char>(DeviceBuffer::kPoison));
  for_each_run([&](std::size_t packed, std::size_t placed, std::size_t bytes) {
    std::memcpy(&image[placed], &tensor.bytes[packed], bytes);
  });
  buffer_.upload(0, image);
}

HostTensor DeviceTensor::download() const {
  const std::size_t size = size_of(view_.dtype);
  if (placement_.strides.rank() == 0) {
    HostTensor tensor;
    tensor.dtype = view_.dtype;
    tensor.shape = view_.shape;
    tensor.bytes = buffer_.download(placement_.offset * size, buffer_.size() - placement_.offset * size);
    return tensor;
  }
  HostTensor tensor(view_.dtype, view_.shape);
  const std::string image = buffer_.download(0, buffer_.size());
  for_each_run([&](std::size_t packed, std::size_t placed, std::size_t bytes) {
    std::memcpy(&tensor.bytes[packed], &image[placed], bytes);
  });
  return tensor;
}

Operands::Operands(const OpSpec& spec, const Op& op, const HostTensors& inputs,
                   const std::map<Role, Placement>& placements)
    : scratch_(op.scratch_bytes(inputs.at(Role::x).shape)) {
  const Dims& x_shape = inputs.at(Role::x).shape;
  for (const Role role : spec.tensors) {
    Placement placement = placements.contains(role) ? placements.at(role) : Placement{};
    if (placement.strides.rank() == 0) placement.strides = strides_of(spec, role, x_shape);
    const bool is_input = (detail::kInputs | detail::kCaches).has(role);
    const Dims shape = is_input ? inputs.at(role).shape : shape_of(spec, role, x_shape);
    const DType dtype = is_input ? inputs.at(role).dtype : dtype_of(spec, role);
    const DeviceTensor& tensor = tensors_.try_emplace(role, dtype, shape, placement).first->second;
    if (is_input) tensor.upload(inputs.at(role));
    list_.add(role, tensor.view());
  }
  list_.scratch = {scratch_.data(), scratch_.size()};
}

LaunchArgs Operands::args() const {
  LaunchArgs args{.scratch = list_.scratch};
  for (const auto& [role, tensor] : tensors_) tensor_of(args, role) = tensor.view();
  return args;
}

HostTensors Operands::download_outputs() const {
  HostTensors outputs;
  for (const auto& [role, tensor] : tensors_) {
    if (detail::kOutputs.has(role)) outputs[role] = tensor.download();
  }
  return outputs;
}

std::size_t bytes_moved(const OpSpec& spec, const HostTensors& inputs) {
  const Dims& x_shape = inputs.at(Role::x).shape;
  const std::int64_t rows = spec.has(Role::row_counts) ? std::max<std::int64_t>(x_shape[0] * x_shape[1], 1) : 1;
  std::int64_t live_rows = 0;
  for (std::int64_t row = 0; row < rows && inputs.at(Role::x).count() > 0; ++row) {
    live_rows += is_live_row(inputs, row) ? 1 : 0;
  }
  std::size_t bytes = 0;
  for (const Role role : spec.tensors) {
    std::int64_t count = tools_of(spec.kind).touched(spec, inputs, role);
    if (goes_by_row(spec, role)) count = count / rows * live_rows;
    bytes += count * size_of(detail::kInputs.has(role) ? inputs.at(role).dtype : dtype_of(spec, role));
  }
  return bytes;
}

}  // namespace fusejit::tools
