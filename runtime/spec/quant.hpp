// Which quantizers exist, and after which ops.
#pragma once

#include <string_view>

#include "runtime/spec/op_spec.hpp"

namespace fusejit::detail {

// Whether a key of "quant" means anything to this mode and dtype.
bool quant_key_applies(std::string_view key, const Quant& quant);
void require_quant_key_applies(std::string_view key, const Quant& quant);

bool mode_takes(QuantMode mode, DType codes);
bool mode_takes(QuantMode mode, ScaleLayout layout);

// Throws a ConfigError that names the key at fault. The spec's shape and rotation are valid.
void check_quant(const OpSpec& spec, const Quant& quant);

}  // namespace fusejit::detail
