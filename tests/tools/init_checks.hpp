// Runs init, and looks at what it wrote.
#pragma once

#include <sstream>

#include "runtime/spec/config.hpp"
#include "runtime/spec/entry_json.hpp"
#include "runtime/spec/shapes.hpp"
#include "tests/support/messages.hpp"

namespace fusejit::tests::init {

using namespace detail;

inline Config config_for(const std::string& model, std::vector<std::string> flags = {}) {
  const TempDir dir;
  flags.insert(flags.begin(), {"init", dir.write("config.json", model)});
  const Outcome outcome = command(flags);
  REQUIRE_MESSAGE(outcome.status == 0, outcome.err);
  return parse_config(outcome.out, "init.json");
}

// What init says about the things that it leaves out: those of a decode step, or else the others.
inline std::string left_out_of(const std::string& model, bool of_decode = false) {
  const TempDir dir;
  const Outcome outcome = command({"init", dir.write("config.json", model)});
  REQUIRE_MESSAGE(outcome.status == 0, outcome.err);
  std::string lines;
  std::istringstream all(outcome.err);
  for (std::string line; std::getline(all, line);) {
    if (line.starts_with("left out decode.") == of_decode) lines += line + '\n';
  }
  return lines;
}

inline OpSpec op_in(const Config& config, std::string_view name) { return std::get<OpSpec>(config.entry(name)); }
inline std::int64_t width_in(const Config& config, std::string_view name) {
  const OpSpec spec = op_in(config, name);
  return sizes_of(spec, spec.shape).channels;
}

// The config has each of these entries, with exactly their keys. Their dtype is f32.
inline void check_entries(const Config& config, const std::string& entries) {
  for (Json wanted : parse_json("[" + entries + "]")) {
    wanted["dtype"] = "f32";
    const OpSpec spec = read_op(JsonObject(wanted));
    CHECK(compact(to_entry(op_in(config, spec.name))) == compact(to_entry(spec)));
  }
}

}  // namespace fusejit::tests::init
