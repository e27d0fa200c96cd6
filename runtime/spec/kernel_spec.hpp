// Checks of users' kernel templates and their specializations. Failures are ConfigError.
#pragma once

#include <functional>
#include <fusejit/kernel.hpp>
#include <map>
#include <string>

namespace fusejit::detail {

using Templates = std::map<std::string, KernelTemplate, std::less<>>;

// A specialization, with the template that it names.
struct KernelRequest {
  KernelSpec spec;
  KernelTemplate kernel_template;
};

// With its function's name filled in, and its path made absolute.
KernelTemplate validated(KernelTemplate kernel_template);

KernelRequest resolve(const KernelSpec& spec, const Templates& templates);

std::string describe(const KernelSpec& spec);

}  // namespace fusejit::detail
