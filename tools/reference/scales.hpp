// Scales apart from their layout, and the block formats' rules for them.
#pragma once

#include "tools/reference/host_tensor.hpp"

namespace fusejit::tools {

std::int64_t swizzled_place(std::int64_t row, std::int64_t group, std::int64_t in_row);

// Plain scales have x's leading axes, and then one for a row's groups. Those of packed_ue8m0 are f32.
HostTensor zero_plain_scales(const OpSpec& spec, const Dims& x_shape);
HostTensor plain_scales(const OpSpec& spec, const Dims& x_shape, const HostTensor& stored);

// As the op writes them, with zeros for padding.
HostTensor stored_scales(const OpSpec& spec, const Dims& x_shape, const HostTensor& plain);

// Of a block whose largest magnitude is `amax`.
double block_scale(const Quant& quant, double amax, double static_scale);

}  // namespace fusejit::tools
