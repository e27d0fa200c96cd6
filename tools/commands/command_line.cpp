#include <CLI/CLI.hpp>
#include <algorithm>
#include <limits>

#include "tools/commands/commands.hpp"

namespace fusejit::tools {
namespace {

using Command = int (*)(const Flags&, Console);

void define_commands(CLI::App& app, Flags& flags, Command& chosen) {
  constexpr std::int64_t kLargest = std::numeric_limits<std::int64_t>::max();
  const auto command = [&](CLI::App& parent, const char* name, const char* description, Command run) {
    CLI::App* sub = parent.add_subcommand(name, description)->callback([&chosen, run] { chosen = run; });
    sub->add_option("--cache-dir", flags.cache_dir, "The writable cache folder")->type_name("DIR");
    return sub;
  };
  const auto on_config = [&](const char* name, const char* description, Command run) {
    CLI::App* sub = command(app, name, description, run);
    sub->add_option("CONFIG", flags.config, "A deployment config")->required();
    return sub;
  };
  const auto on_folders = [&](CLI::App& parent, const char* name, const char* description, Command run) {
    CLI::App* sub = command(parent, name, description, run);
    sub->add_option("--config", flags.config, "A config to take the cache settings from")->type_name("FILE");
    return sub;
  };

  CLI::App* prewarm = on_config("prewarm", "Compile a config's kernels into the cache; needs no GPU", prewarm_command);
  CLI::App* run = on_config("run", "Launch ops, and report their error and time", run_command);
  CLI::App* bench = on_config("bench", "Time ops against a copy of the same bytes", bench_command);
  CLI::App* tune = on_config("tune", "Search launch settings on this GPU, and write a tuning file", tune_command);
  CLI::App* explain = on_config("explain", "Show an op's plan, sources and cache state", explain_command);

  for (CLI::App* sub : {run, bench, tune, explain}) {
    sub->add_option("--op", flags.ops, "An op's name, or a pattern such as 'ln.*'; may be repeated")
        ->allow_extra_args(false);
  }
  for (CLI::App* sub : {run, bench, tune}) {
    sub->add_option("--dynamic-size", flags.dynamic_size, "The size of each -1 axis of random data")
        ->check(CLI::Range(std::int64_t{0}, kLargest).description(""))
        ->capture_default_str();
    sub->add_option("--keys", flags.keys, "The keys of each sequence in a random cache that is read")
        ->check(CLI::Range(std::int64_t{0}, std::int64_t{1} << 30).description(""))
        ->capture_default_str();
    sub->add_option("--seed", flags.seed, "The seed of random data");
  }
  for (CLI::App* sub : {prewarm, bench}) sub->add_flag("--json", flags.json, "Print one JSON object");
  prewarm->add_option("--jobs", flags.jobs, "Parallel compiles; default: one a core")->check(CLI::Range(1, 1024));
  prewarm->add_flag("--check", flags.check, "Compile nothing, and fail if a kernel is missing");
  run->add_option("--input", flags.input, "Safetensors with the inputs, as OP.x or x and so on")->type_name("FILE");
  run->add_option("--output", flags.output, "Write the outputs as safetensors")->type_name("FILE");
  run->add_option("--expect", flags.expect, "Safetensors with outputs to compare with")->type_name("FILE");
  run->add_flag("--reference", flags.reference, "Compute in float64 on the CPU instead");

  tune->add_option("--output", flags.output, "The tuning file; default: the config's, or CONFIG.tuning.json")
      ->type_name("FILE");

  CLI::App* init =
      app.add_subcommand("init", "Write a deployment config for a Hugging Face model")->callback([&chosen] {
        chosen = init_command;
      });
  init->add_option("MODEL_CONFIG", flags.config, "A model's config.json, or its folder")->required();
  init->add_option("--dtype", flags.dtype, "The dtype that the model runs in; default: the file's, or f32");
  init->add_option("--output", flags.output, "A new file to write, in place of standard output")->type_name("FILE");
  for (CLI::App* sub : {prewarm, explain, init}) {
    sub->add_option("--target", flags.targets, "Such as sm_90; may be repeated")->allow_extra_args(false);
  }

  CLI::App& cache = *app.add_subcommand("cache", "Look after the cache")->require_subcommand(1);
  on_folders(cache, "list", "List the entries", cache_list_command);
  on_folders(cache, "verify", "Check every entry's checksum", cache_verify_command);
  on_folders(cache, "prune", "Remove damaged entries, and the least recently used past the cap", cache_prune_command)
      ->add_option("--max-bytes", flags.max_bytes, "The cap; 0 empties the cache")
      ->check(CLI::Range(std::int64_t{0}, kLargest).description(""));
  CLI::App* doctor = on_folders(app, "doctor", "Report the driver, NVRTC, GPUs and cache folders", doctor_command);
  CLI::Option* self_test =
      doctor->add_flag("--self-test", flags.self_test, "Check a sample of kernels on this GPU against float64");
  doctor->add_option("--op", flags.sample_ops, "Only this op of the sample, or a pattern; may be repeated")
      ->allow_extra_args(false)
      ->needs(self_test);
}

}  // namespace

RuntimeOptions Flags::runtime_options() const { return {.cache_dir = cache_dir, .max_bytes = max_bytes}; }

int run_command_line(std::vector<std::string> arguments, std::ostream& out, std::ostream& err) {
  CLI::App app("Fused norm, activation and quantization kernels, compiled at run time", "fusejit");
  try {
    Flags flags;
    Command chosen = nullptr;
    app.set_version_flag("--version", "fusejit " FUSEJIT_VERSION)->disable_flag_override();
    app.require_subcommand(0, 1);
    define_commands(app, flags, chosen);
    std::ranges::reverse(arguments);  // as CLI11 wants them
    app.parse(arguments);
    if (chosen == nullptr) {
      err << app.help();
      return kBadUsage;
    }
    const int status = chosen(flags, {out, err});
    if (!out.flush()) throw Error("cannot write to standard output");
    return status;
  } catch (const CLI::ParseError& error) {
    return app.exit(error, out, err) == 0 ? kDone : kBadUsage;
  } catch (const std::bad_alloc&) {
    err << "fusejit: out of host memory\n";
  } catch (const std::exception& error) {
    err << "fusejit: " << error.what() << '\n';
    if (dynamic_cast<const ConfigError*>(&error) != nullptr || dynamic_cast<const ArgumentError*>(&error) != nullptr) {
      return kBadUsage;
    }
  }
  return kFailed;
}

}  // namespace fusejit::tools
