// Where a quantization config describes the products: by ModelOpt's algorithms, in groups, or by its method.
#pragma once

#include <vector>

#include "runtime/spec/json.hpp"

namespace fusejit::tools {

// At most one of the three is set.
struct ProductSettings {
  std::vector<detail::Json> algorithms;  // each has its name in "quant_algo"
  std::vector<detail::Json> groups;      // the values of "config_groups"
  bool by_method = false;
};

ProductSettings product_settings_of(const detail::Json& config);

}  // namespace fusejit::tools
