// The formats in which a quantized checkpoint holds the weights of its products.
#pragma once

#include <map>
#include <set>
#include <string>

#include "runtime/spec/json.hpp"
#include "runtime/spec/op_spec.hpp"

namespace fusejit::tools {

struct WeightFormat {
  DType codes = DType::int8;
  std::optional<DType> scales = DType::f32;  // or else the model's dtype
  std::int64_t group_size = 0;
  std::int64_t group_outputs = 0;
  bool has_static_scale = false;
};

struct WeightFormats {
  std::map<std::string, WeightFormat> by_name;
  std::set<std::string> unread;  // for each that linear does not read, the reason
};

// From the same settings as read_quantization(), which must not be empty. It refuses nothing.
WeightFormats read_weight_formats(const detail::Json& config);

// A linear op with all its weights in that format, as [outputs, inputs].
detail::OpSpec with_weights(detail::OpSpec product, const WeightFormat& format, DType model_dtype);

}  // namespace fusejit::tools
