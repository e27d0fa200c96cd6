#include "tools/trials/sample.hpp"

#include "runtime/spec/config.hpp"

namespace fusejit::tools {

const std::vector<detail::OpSpec>& sample_specs() {
  static const std::vector<detail::OpSpec> specs = [] {
    constexpr std::string_view kText =
#include "sample.json.inc"
        ;
    std::vector<detail::OpSpec> all;
    for (const detail::Entry& entry : detail::parse_config(kText, "sample.json").entries) {
      all.push_back(std::get<detail::OpSpec>(entry));
    }
    return all;
  }();
  return specs;
}

}  // namespace fusejit::tools
