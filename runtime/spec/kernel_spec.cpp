#include "runtime/spec/kernel_spec.hpp"

#include <algorithm>
#include <set>
#include <vector>

#include "runtime/support/errors.hpp"

namespace fusejit::detail {
namespace {

bool is_qualified_name(std::string_view text) {
  const std::size_t separator = text.find("::");
  if (separator == std::string_view::npos) return is_identifier(text);
  return is_identifier(text.substr(0, separator)) && is_qualified_name(text.substr(separator + 2));
}

}  // namespace

KernelTemplate validated(KernelTemplate kernel_template) {
  constexpr std::size_t kMaxNameBytes = 256;
  if (kernel_template.name.empty()) refuse_key("name", "is required");
  if (kernel_template.file.empty() == kernel_template.source.empty()) {
    refuse_key("file", R"(give either "file" or "source")");
  }
  if (kernel_template.kernel.empty()) kernel_template.kernel = kernel_template.name;
  if (kernel_template.kernel.size() > kMaxNameBytes || !is_qualified_name(kernel_template.kernel)) {
    refuse_key("kernel", "{} should be the name of a __global__ function", in_quotes(kernel_template.kernel));
  }
  std::set<std::string_view> seen;
  for (const std::string& parameter : kernel_template.parameters) {
    if (!seen.insert(parameter).second) refuse_key("parameters", "{} is listed twice", in_quotes(parameter));
  }
  if (!kernel_template.file.empty()) kernel_template.file = std::filesystem::absolute(kernel_template.file);
  return kernel_template;
}

KernelRequest resolve(const KernelSpec& spec, const Templates& templates) {
  const auto found = templates.find(spec.template_name);
  if (found == templates.end()) {
    std::vector<std::string_view> names;
    for (const auto& entry : templates) names.emplace_back(entry.first);
    refuse_key("template", "there is no template {}; {}", in_quotes(spec.template_name),
               suggestion(spec.template_name, names));
  }
  const std::vector<std::string>& declared = found->second.parameters;
  for (const auto& [name, value] : spec.parameters) {
    if (std::ranges::find(declared, name) == declared.end()) {
      refuse_key("parameters", "the template has no parameter {}; {}", in_quotes(name),
                 suggestion(name, {declared.begin(), declared.end()}));
    }
  }
  for (const std::string& name : declared) {
    if (!spec.parameters.contains(name)) refuse_key("parameters", "{} needs a dtype or an integer", in_quotes(name));
  }
  return {spec, found->second};
}

std::string describe(const KernelSpec& spec) {
  return spec.name.empty() ? "template " + in_quotes(spec.template_name) : "op " + in_quotes(spec.name);
}

}  // namespace fusejit::detail
