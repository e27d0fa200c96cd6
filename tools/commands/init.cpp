#include "cache/file.hpp"
#include "runtime/spec/config.hpp"
#include "runtime/spec/entry_json.hpp"
#include "tools/commands/commands.hpp"
#include "tools/models/models.hpp"

namespace fusejit::tools {

int init_command(const Flags& flags, Console console) {
  namespace fs = std::filesystem;
  using namespace detail;
  std::optional<DType> dtype;
  if (!flags.dtype.empty()) dtype = within("--dtype", [&] { return parse_name<DType>(flags.dtype); });
  Json config = {{"version", kConfigVersion}, {"ops", Json::array()}};
  for (const std::string& target : flags.targets) config["targets"].push_back(parse_target(target).name());

  const fs::path path =
      fs::is_directory(flags.config) ? fs::path(flags.config) / "config.json" : fs::path(flags.config);
  const std::string text = read_text(path, kMaxConfigBytes);
  within(path.string(), [&] {
    const Json model = parse_json(text);
    for (const OpSpec& spec : ops_of_model(JsonObject(model), dtype)) config["ops"].push_back(to_entry(spec));
  });

  if (flags.output.empty()) {
    console.out << lay_out(config);
  } else if (fs::exists(flags.output)) {
    throw ConfigError(fmt::format("{} exists already; remove it, or name another file", flags.output));
  } else {
    cache::replace_file(flags.output, lay_out(config));
    console.out << fmt::format("wrote {} ops to {}\n", config["ops"].size(), flags.output);
  }
  return kDone;
}

}  // namespace fusejit::tools
