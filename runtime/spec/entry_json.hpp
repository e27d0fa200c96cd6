// The entries of a config's "ops" and "templates", to and from JSON.
#pragma once

#include <filesystem>

#include "runtime/spec/json.hpp"
#include "runtime/spec/kernel_spec.hpp"
#include "runtime/spec/op_spec.hpp"

namespace fusejit::detail {

// These two return validated values. A relative path starts at `folder`.
OpSpec read_op(const JsonObject& entry);
KernelTemplate read_template(const JsonObject& entry, const std::filesystem::path& folder);

KernelSpec read_kernel(const JsonObject& entry);

// Keys at their defaults are left out.
Json to_entry(const OpSpec& spec);
Json to_entry(const KernelTemplate& kernel_template);
Json to_entry(const KernelSpec& spec);

// Refuses text that cannot be a path.
std::filesystem::path resolve_path(const std::string& text, const std::filesystem::path& folder);

}  // namespace fusejit::detail
