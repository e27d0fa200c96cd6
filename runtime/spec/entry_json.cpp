#include "runtime/spec/entry_json.hpp"

#include "runtime/ops/family.hpp"

namespace fusejit::detail {
namespace {

RoleSet read_roles(const JsonObject& entry, std::string_view key, RoleSet allowed) {
  std::vector<std::string> names;
  entry.read(key, names);
  RoleSet set;
  for (const std::string& name : names) {
    if (!find_name<Role>(name)) within("key " + in_quotes(key), [&] { refuse_name(name, kNames<Role>); });
    const Role role = find_name<Role>(name).value();
    if (!allowed.has(role)) {
      refuse_key(key, "{} belongs in \"{}\"", name_of(role), kOutputs.has(role) ? "outputs" : "inputs");
    }
    if (set.has(role)) refuse_key(key, "{} is listed twice", name_of(role));
    set.add(role);
  }
  return set;
}

}  // namespace

OpSpec read_unchecked_op(const JsonObject& entry) {
  OpSpec spec;
  read_keys(entry, spec, {"inputs", "outputs"});
  for (const std::string& key : entry.keys()) require_key_applies(key, spec.kind);
  spec.tensors = read_roles(entry, "inputs", kInputs) | read_roles(entry, "outputs", kOutputs);
  return spec;
}

std::string describe_entry(const Json& entry) {
  std::string name;
  within("the entry", [&] { JsonObject(entry).read("name", name); });
  return name.empty() ? "the entry" : "op " + in_quotes(name);
}

Json to_entry(const OpSpec& spec) {
  Json entry = to_value(spec);
  for (const Role role : spec.tensors - kind_of(spec.kind).implied) {
    entry[kOutputs.has(role) ? "outputs" : "inputs"].push_back(name_of(role));
  }
  if (spec.epilogue) entry["epilogue"]["scalars"] = spec.epilogue->scalars;  // even if there are none
  return entry;
}

KernelTemplate read_template(const JsonObject& entry, const std::filesystem::path& folder) {
  KernelTemplate result;
  entry.allow_only({"name", "file", "source", "kernel", "parameters"});
  entry.require("name", result.name);
  entry.read("source", result.source);
  entry.read("kernel", result.kernel);
  entry.read("parameters", result.parameters);
  std::optional<std::string> file;
  entry.read("file", file);
  if (file) result.file = within("key \"file\"", [&] { return resolve_path(*file, folder); });
  return validated(result);
}

Json to_entry(const KernelTemplate& kernel_template) {
  const bool in_file = !kernel_template.file.empty();
  return {{"name", kernel_template.name},
          {in_file ? "file" : "source", in_file ? kernel_template.file.string() : kernel_template.source},
          {"kernel", kernel_template.kernel},
          {"parameters", kernel_template.parameters}};
}

KernelSpec read_kernel(const JsonObject& entry) {
  KernelSpec spec;
  entry.allow_only({"name", "template", "parameters", "pdl"});
  entry.read("name", spec.name);
  entry.require("template", spec.template_name);
  entry.read("pdl", spec.pdl);
  entry.enter("parameters", [&](const JsonObject& parameters) {
    for (const std::string& name : parameters.keys()) {
      TemplateArgument& argument = spec.parameters[name];
      if (!parameters.find(name)->is_string()) argument = std::int64_t{0};
      std::visit([&](auto& value) { parameters.read(name, value); }, argument);
    }
  });
  return spec;
}

Json to_entry(const KernelSpec& spec) {
  Json entry = {{"template", spec.template_name}, {"parameters", Json::object()}};
  if (!spec.name.empty()) entry["name"] = spec.name;
  if (spec.pdl) entry["pdl"] = true;
  for (const auto& [name, argument] : spec.parameters) {
    entry["parameters"][name] = std::visit([](auto value) { return to_value(value); }, argument);
  }
  return entry;
}

std::filesystem::path resolve_path(const std::string& text, const std::filesystem::path& folder) {
  if (text.empty() || text.find('\0') != std::string::npos) throw ConfigError(in_quotes(text) + " is not a path");
  if (text == "~" || text.starts_with("~/")) {
    throw ConfigError(in_quotes(text) + " starts with ~, which only a shell expands; write the path in full");
  }
  return folder / text;
}

}  // namespace fusejit::detail
