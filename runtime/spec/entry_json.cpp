#include "runtime/spec/entry_json.hpp"

#include <tuple>

#include "runtime/spec/quant.hpp"

namespace fusejit::detail {
namespace {

template <class Struct, class T>
struct Field {
  std::string_view key;
  T Struct::* member;
};
template <class Struct, class T>
Field(const char*, T Struct::*) -> Field<Struct, T>;

// The optional keys that map straight to a member.
constexpr std::tuple kOpFields{
    Field{"name", &OpSpec::name},
    Field{"begin_axis", &OpSpec::begin_axis},
    Field{"axis", &OpSpec::axis},
    Field{"groups", &OpSpec::groups},
    Field{"layout", &OpSpec::layout},
    Field{"eps", &OpSpec::eps},
    Field{"eps_mode", &OpSpec::eps_mode},
    Field{"param_dtype", &OpSpec::param_dtype},
    Field{"residual_dtype", &OpSpec::residual_dtype},
    Field{"residual_broadcast", &OpSpec::residual_broadcast},
    Field{"residual_alpha", &OpSpec::residual_alpha},
    Field{"weight_offset", &OpSpec::weight_offset},
    Field{"round_before_weight", &OpSpec::round_before_weight},
    Field{"round_stats", &OpSpec::round_stats},
    Field{"activation", &OpSpec::activation},
    Field{"gated", &OpSpec::gated},
    Field{"pdl", &OpSpec::pdl},
    Field{"gate_before_norm", &OpSpec::gate_before_norm},
    Field{"gate_layout", &OpSpec::gate_layout},
    Field{"gate_limit", &OpSpec::gate_limit},
    Field{"up_offset", &OpSpec::up_offset},
    Field{"per_head_params", &OpSpec::per_head_params},
    Field{"y_dtype", &OpSpec::y_dtype},
    Field{"kv_heads", &OpSpec::kv_heads},
    Field{"cache_dtype", &OpSpec::cache_dtype},
    Field{"input_bias_dtype", &OpSpec::input_bias_dtype},
};
constexpr std::tuple kQuantFields{
    Field{"multiplier", &Quant::multiplier},
    Field{"min", &Quant::min},
    Field{"max", &Quant::max},
    Field{"round", &Quant::round},
    Field{"group_size", &Quant::group_size},
    Field{"scale_layout", &Quant::scale_layout},
    Field{"power_of_two", &Quant::power_of_two},
    Field{"scale_rounding", &Quant::scale_rounding},
};
constexpr std::tuple kRopeFields{
    Field{"head_dim", &Rope::head_dim},
    Field{"dims", &Rope::dims},
    Field{"offset", &Rope::offset},
    Field{"table_dtype", &Rope::table_dtype},
};
constexpr std::tuple kPinFields{Field{"pack_size", &LaunchPins::pack_size},
                                Field{"block_size", &LaunchPins::block_size}};

// Refuses any key but the fields' and `other_keys`.
template <class Struct, class... Fields>
void read_fields(const JsonObject& object, const std::tuple<Fields...>& fields, Struct& into,
                 std::vector<std::string_view> other_keys) {
  std::apply([&](const auto&... field) { (other_keys.push_back(field.key), ...); }, fields);
  object.allow_only(other_keys);
  std::apply([&](const auto&... field) { (object.read(field.key, into.*field.member), ...); }, fields);
}

template <class T>
Json to_value(const T& value) {
  if constexpr (std::is_enum_v<T>) {
    return name_of(value);
  } else {
    return value;
  }
}

template <class T>
Json to_value(const std::optional<T>& value) {
  return value ? to_value(*value) : Json();
}

template <class Struct, class... Fields>
Json write_fields(const Struct& from, const std::tuple<Fields...>& fields) {
  const Struct defaults{};
  Json object = Json::object();
  const auto write = [&](const auto& field) {
    if (from.*field.member != defaults.*field.member) object[std::string(field.key)] = to_value(from.*field.member);
  };
  std::apply([&](const auto&... field) { (write(field), ...); }, fields);
  return object;
}

RoleSet read_roles(const JsonObject& entry, std::string_view key, RoleSet allowed) {
  std::vector<Role> roles;
  entry.read(key, roles);
  RoleSet set;
  for (const Role role : roles) {
    if (!allowed.has(role)) {
      refuse_key(key, "{} belongs in \"{}\"", name_of(role), kOutputs.has(role) ? "outputs" : "inputs");
    }
    if (set.has(role)) refuse_key(key, "{} is listed twice", name_of(role));
    set.add(role);
  }
  return set;
}

Quant read_quant(const JsonObject& object) {
  Quant quant;
  read_fields(object, kQuantFields, quant, {"dtype", "mode"});
  object.require("dtype", quant.dtype);
  object.require("mode", quant.mode);
  for (const std::string& key : object.keys()) require_quant_key_applies(key, quant);
  return quant;
}

Rope read_rope(const JsonObject& object) {
  Rope rope;
  read_fields(object, kRopeFields, rope, {"style"});
  object.require("style", rope.style);
  return rope;
}

Epilogue read_epilogue(const JsonObject& object) {
  Epilogue epilogue;
  object.allow_only({"expression", "scalars"});
  object.require("expression", epilogue.expression);
  object.enter("scalars", [&](const JsonObject& scalars) {
    for (const std::string& name : scalars.keys()) scalars.read(name, epilogue.scalars[name]);
  });
  return epilogue;
}

}  // namespace

OpSpec read_op(const JsonObject& entry) {
  OpSpec spec;
  read_fields(entry, kOpFields, spec,
              {"op", "dtype", "shape", "inputs", "outputs", "quant", "rope", "epilogue", "launch"});
  entry.require("op", spec.kind);
  entry.require("dtype", spec.dtype);
  entry.require("shape", spec.shape);
  for (const std::string& key : entry.keys()) require_key_applies(key, spec.kind);
  spec.tensors = read_roles(entry, "inputs", kInputs) | read_roles(entry, "outputs", kOutputs);
  entry.enter("quant", [&](const JsonObject& object) { spec.quant = read_quant(object); });
  entry.enter("rope", [&](const JsonObject& object) { spec.rope = read_rope(object); });
  entry.enter("epilogue", [&](const JsonObject& object) { spec.epilogue = read_epilogue(object); });
  entry.enter("launch", [&](const JsonObject& object) { read_fields(object, kPinFields, spec.launch, {}); });
  return validated(spec);
}

Json to_entry(const OpSpec& spec) {
  Json entry = write_fields(spec, kOpFields);
  entry["op"] = name_of(spec.kind);
  entry["dtype"] = name_of(spec.dtype);
  entry["shape"] = std::vector(spec.shape.begin(), spec.shape.end());
  for (const Role role : spec.tensors - kImplied) {
    entry[kOutputs.has(role) ? "outputs" : "inputs"].push_back(name_of(role));
  }
  if (spec.quant) {
    entry["quant"] = write_fields(*spec.quant, kQuantFields);
    entry["quant"]["dtype"] = name_of(spec.quant->dtype);
    entry["quant"]["mode"] = name_of(spec.quant->mode);
  }
  if (spec.rope) {
    entry["rope"] = write_fields(*spec.rope, kRopeFields);
    entry["rope"]["style"] = name_of(spec.rope->style);
  }
  if (spec.epilogue) {
    entry["epilogue"] = {{"expression", spec.epilogue->expression}, {"scalars", spec.epilogue->scalars}};
  }
  if (const Json pins = write_fields(spec.launch, kPinFields); !pins.empty()) entry["launch"] = pins;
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
