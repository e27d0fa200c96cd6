#include "cache/file.hpp"
#include "runtime/spec/config.hpp"
#include "runtime/spec/entry_json.hpp"
#include "tools/commands/commands.hpp"
#include "tools/models/models.hpp"

namespace fusejit::tools {
namespace {

namespace fs = std::filesystem;

// Python writes Infinity and NaN into these files, which JSON does not allow. In quotes they disturb no other key, and
// a key that needs a number refuses them by name.
std::string quote_non_finite(std::string_view text) {
  std::string quoted;
  bool in_string = false;
  while (!text.empty()) {
    std::size_t length = in_string && text[0] == '\\' ? 2 : 1;
    in_string = in_string != (text[0] == '"');
    for (const std::string_view word : {"Infinity", "-Infinity", "NaN"}) {
      if (!in_string && text.starts_with(word)) length = word.size();
    }
    const std::string_view piece = text.substr(0, length);
    quoted += !in_string && length > 1 ? detail::in_quotes(piece) : std::string(piece);
    text.remove_prefix(piece.size());
  }
  return quoted;
}

detail::Json read_json(const fs::path& path) {
  const std::string text = detail::read_text(path, detail::kMaxConfigBytes);
  return detail::within(path.string(), [&] { return detail::parse_json(quote_non_finite(text)); });
}

// ModelOpt may wrap its settings in an object with the name of their producer.
detail::Json unwrapped(const detail::Json& config) {
  return config.contains("quantization") ? config["quantization"] : config;
}

// Null if the model has none. As in transformers, the model's own comes before its text model's. ModelOpt keeps its
// settings, or some more of them, in a file beside the config.
detail::Json quantization_config_of(const detail::Json& model, const fs::path& folder) {
  const fs::path beside = folder / "hf_quant_config.json";
  detail::Json from_file = fs::exists(beside) ? unwrapped(read_json(beside)) : detail::Json();
  for (const char* place : {"/quantization_config", "/text_config/quantization_config", "/compression_config"}) {
    const detail::Json::json_pointer pointer(place);
    if (!model.contains(pointer) || model[pointer].empty()) continue;
    detail::Json config = unwrapped(model[pointer]);
    if (config.is_object() && from_file.is_object()) config.insert(from_file.begin(), from_file.end());
    return config;
  }
  return from_file;
}

}  // namespace

int init_command(const Flags& flags, Console console) {
  using namespace detail;
  std::optional<DType> dtype;
  if (!flags.dtype.empty()) dtype = within("--dtype", [&] { return parse_name<DType>(flags.dtype); });
  Json config = {{"version", kConfigVersion}, {"ops", Json::array()}};
  std::vector<Target> targets;
  for (const std::string& text : flags.targets) {
    config["targets"].push_back(targets.emplace_back(parse_target(text)).name());
  }

  const fs::path path =
      fs::is_directory(flags.config) ? fs::path(flags.config) / "config.json" : fs::path(flags.config);
  const Json model = read_json(path);
  const Quantization quantization = read_quantization(quantization_config_of(model, path.parent_path()), targets);
  const ModelSummary summary =
      within(path.string(), [&] { return summarize_model(JsonObject(model), dtype, quantization); });
  for (const OpSpec& spec : summary.ops) config["ops"].push_back(to_entry(spec));

  if (flags.output.empty()) {
    console.out << lay_out(config);
  } else if (fs::exists(flags.output)) {
    throw ConfigError(fmt::format("{} exists already; remove it, or name another file", flags.output));
  } else {
    cache::replace_file(flags.output, lay_out(config));
    console.out << fmt::format("wrote {} ops to {}\n", config["ops"].size(), flags.output);
  }
  for (const std::string& line : summary.left_out) console.err << "left out " << line << '\n';
  return kDone;
}

}  // namespace fusejit::tools
