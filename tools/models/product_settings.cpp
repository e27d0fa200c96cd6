#include "tools/models/product_settings.hpp"

#include "tools/models/loose_json.hpp"

namespace fusejit::tools {
namespace {

using namespace detail;

// ModelOpt and compressed-tensors leave their key empty where only the cache is quantized.
bool lists_no_layers(const Json& config) {
  const std::string method = lower_text(member(config, "quant_method"));
  return (method.empty() || method == "modelopt" || method == "compressed-tensors") &&
         (config.contains("quant_algo") || config.contains("config_groups"));
}

}  // namespace

// ModelOpt also writes "config_groups", but only its own names are exact.
ProductSettings product_settings_of(const Json& config) {
  const Json algorithm = member(config, "quant_algo");
  const Json layers = member(config, "quantized_layers");
  const Json groups = member(config, "config_groups");
  const bool is_mixed = lower_text(algorithm) == "mixed_precision";
  ProductSettings settings;
  if (is_mixed && !layers.empty()) {
    for (const Json& layer : layers) {
      settings.algorithms.push_back(layer.is_object() ? layer : Json::object({{"quant_algo", layer}}));
    }
  } else if (!algorithm.is_null() && (!is_mixed || groups.empty())) {
    settings.algorithms.push_back(config);
  } else if (!groups.empty()) {
    settings.groups.assign(groups.begin(), groups.end());
  } else {
    settings.by_method = !lists_no_layers(config);
  }
  return settings;
}

}  // namespace fusejit::tools
