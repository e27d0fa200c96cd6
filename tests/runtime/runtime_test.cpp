#include <ctime>
#include <fusejit/fusejit.hpp>

#include "cache/digest.hpp"
#include "cache/folder.hpp"
#include "runtime/api/prewarm.hpp"
#include "runtime/spec/config.hpp"
#include "runtime/spec/json.hpp"
#include "tests/fakes/fake_cuda.hpp"
#include "tests/kernels/harness.hpp"
#include "tests/support/messages.hpp"

namespace fusejit::tests {
namespace {

namespace fs = std::filesystem;

RmsNorm one_kernel(std::int64_t width = 1001) { return {.dtype = DType::f16, .shape = {-1, width}}; }
std::size_t entries_in(const std::string& folder) { return cache::Folder(folder).list().size(); }

struct Process {
  TempDir dir;
  ScopedEnv cache_dir{"FUSEJIT_CACHE_DIR", dir / "cache"};
  std::vector<std::string> warnings;
  RuntimeOptions logging{.log = [this](LogLevel level, std::string_view message) {
    if (level == LogLevel::warning) warnings.emplace_back(message);
  }};
};

template <class AnySpec>
Counters counters_after(const Runtime& runtime, const AnySpec& spec) {
  static_cast<void>(runtime.create(spec));
  return runtime.counters();
}

}  // namespace

TEST_SUITE_BEGIN("runtime");

TEST_CASE_FIXTURE(Process, "a kernel comes from the compiler, then from memory, then from the disk") {
  std::vector<std::string> messages;
  const Runtime runtime({.log = [&](LogLevel, std::string_view message) { messages.emplace_back(message); }});
  CHECK(counters_after(runtime, one_kernel()).compiles == 1);
  CHECK(runtime.counters().compile_seconds > 0);
  check_says(messages.at(0), {"compiled rms_norm f16", "sm_90"});
  CHECK(counters_after(runtime, one_kernel()).memory_hits == 1);
  const Counters later = counters_after(Runtime(), one_kernel());
  CHECK((later.disk_hits == 1 && later.compiles == 0));
}

TEST_CASE_FIXTURE(Process, "a spec from C++ is checked as a config's is") {
  const Runtime runtime;
  check_throws<ConfigError>([&] { return runtime.create(LayerNorm{.shape = {8}, .groups = 2}); },
                            {"layer_norm", "\"groups\"", "does not apply"});
  check_throws<ConfigError>([&] { return runtime.create(GroupNorm{.name = "gn", .shape = {1, 8}, .groups = 3}); },
                            {"op \"gn\"", "8 channels"});
  CHECK(runtime.counters().compiles == 0);
}

TEST_CASE_FIXTURE(Process, "an op from JSON says what its outputs are") {
  const Op op = Runtime().create_from_json(R"({"op": "add", "dtype": "bf16", "shape": [-1, 64],
      "quant": {"dtype": "int8", "mode": "per_group", "group_size": 32, "scale_layout": "column_major"}})");
  const std::vector<NamedTensor> outputs = op.outputs({5, 64});
  REQUIRE(outputs.size() == 2);
  CHECK((outputs[0].name == "y" && outputs[0].tensor.dtype == DType::int8 && outputs[0].tensor.shape == Dims{5, 64}));
  CHECK(
      (outputs[1].name == "scale" && outputs[1].tensor.shape == Dims{5, 2} && outputs[1].tensor.strides == Dims{1, 8}));
  CHECK(op.context() == primary_context(0));
  check_throws<ArgumentError>([&] { return op.outputs({5, 32}); }, {"x has shape [5, 32]"});
  check_throws<ConfigError>([] { return Runtime().create_from_json(R"({"name": "n", "op": "add"})"); },
                            {"op \"n\"", "dtype"});
}

TEST_CASE_FIXTURE(Process, "a deployment gives its ops by name, and compiles nothing if any is bad") {
  const Deployment model = Runtime().load(source_path("examples/gpt2/deploy.json"));
  CHECK(model.op_names() == std::vector<std::string>{"attn.norm", "attn.norm_int8", "mlp.gelu"});
  CHECK(model.op("mlp.gelu").name() == "mlp.gelu");
  check_throws<ArgumentError>([&] { return model.op("mlp.glue"); }, {"did you mean \"mlp.gelu\""});
  const Runtime runtime;
  CHECK_THROWS_AS(static_cast<void>(runtime.load(dir.write("bad.json", config_with(one_kernel_op() + ", {}")))),
                  ConfigError);
  CHECK(runtime.counters().compiles == 0);
}

TEST_CASE_FIXTURE(Process,
                  "options win over the environment, the environment over a config, and that over FUSEJIT_CONFIG") {
  const auto config_for = [&](const std::string& name) {
    return dir.write(name + ".json", config_with(one_kernel_op(), R"("cache": {"dir": ")" + name + R"("},)"));
  };
  const ScopedEnv fallback("FUSEJIT_CONFIG", config_for("fallback"));
  static_cast<void>(Runtime({.cache_dir = dir / "option"}).load(config_for("config")));
  CHECK((entries_in(dir / "option") == 1 && !fs::exists(dir / "cache")));
  static_cast<void>(Runtime().load(config_for("config")));
  CHECK((entries_in(dir / "cache") == 1 && !fs::exists(dir / "config")));
  const ScopedEnv unset("FUSEJIT_CACHE_DIR", std::nullopt);
  static_cast<void>(Runtime().load(config_for("config")));
  CHECK((entries_in(dir / "config") == 1 && !fs::exists(dir / "fallback")));
  counters_after(Runtime(), one_kernel());
  CHECK(entries_in(dir / "fallback") == 1);
}

TEST_CASE("a bad environment variable is named") {
  for (const char* name : {"FUSEJIT_ON_MISS", "FUSEJIT_LOG", "FUSEJIT_CONFIG"}) {
    const ScopedEnv variable(name, "nonsense");
    check_throws<ConfigError>([] { return Runtime(); }, {name, "nonsense"});
  }
}

TEST_CASE_FIXTURE(Process, "a read-only layer serves, and is never written") {
  counters_after(Runtime({.cache_dir = dir / "base"}), one_kernel());
  const auto used = cache::Folder(dir / "base").list().at(0).used;
  const Runtime runtime({.read_only_dirs = {{dir / "absent", dir / "base"}}});
  CHECK(counters_after(runtime, one_kernel()).disk_hits == 1);
  CHECK(counters_after(runtime, one_kernel(1003)).compiles == 1);
  CHECK((entries_in(dir / "base") == 1 && entries_in(dir / "cache") == 1));
  CHECK(cache::Folder(dir / "base").list().at(0).used == used);
}

TEST_CASE_FIXTURE(Process, "with on_miss fail, a miss names the op and the cause") {
  const Runtime strict({.on_miss = OnMiss::fail});
  const std::string config = dir.write("d.json", config_with(one_kernel_op()));
  const auto load = [&] { return strict.load(config); };
  check_throws<CacheError>(load, {"d.json", "op \"w1001\"", "no entries in", "fusejit prewarm"});
  counters_after(Runtime(), one_kernel(1003));
  check_throws<CacheError>(load, {"none of the 1 entries", "options"});
  Runtime().prewarm(config, {.targets = {"sm_80", "sm_89"}});
  check_throws<CacheError>(load, {"target sm_80, sm_89, but not for sm_90"});
  Runtime().prewarm(config, {.targets = {"sm_90"}});
  CHECK(load().op_names().size() == 1);
  CHECK(strict.counters().compiles == 0);
}

TEST_CASE_FIXTURE(Process, "a failed compile is not remembered") {
  const Runtime runtime;
  {
    const ScopedEnv failing("FAKE_NVRTC_FAIL", "1");
    check_throws<CompileError>([&] { return runtime.create(one_kernel()); }, {"told to fail", "fusejit explain"});
  }
  CHECK(counters_after(runtime, one_kernel()).compiles == 1);
}

TEST_CASE_FIXTURE(Process, "500 kernels stay under a small cap, and earlier graphs still replay") {
  const Runtime runtime({.max_bytes = 100000});
  const auto stream = tools::make_stream();
  const tools::DeviceTensor x(DType::f16, {1, 1001});
  int replays = 0;
  fake_cuda::set_executor([&](const fake_cuda::Launch&, void**) { return [&] { ++replays; }; });
  const auto graph = tools::capture(
      stream.get(), [&] { runtime.create(one_kernel()).launch({.x = x.view(), .y = x.view()}, stream.get()); });
  fake_cuda::set_executor({});
  for (int i = 1; i <= 500; ++i) counters_after(runtime, one_kernel(1001 + 2 * i));
  std::uintmax_t bytes = 0;
  for (const auto& file : fs::recursive_directory_iterator(dir / "cache")) {
    bytes += file.is_regular_file() ? file.file_size() : 0;
  }
  CHECK(runtime.counters().compiles == 501);
  CHECK(bytes <= 100000);
  CHECK(tools::tool_driver().GraphLaunch(graph.get(), stream.get()) == CUDA_SUCCESS);
  CHECK(replays == 1);
}

TEST_CASE_FIXTURE(Process, "editing a template or a header that it includes is a miss, whatever the file times") {
  const std::string top = dir.write("kernel.cuh", "#include \"detail/math.cuh\"\n");
  dir.write("detail/math.cuh", "  # include \"constants.cuh\"\n");
  const std::string nested = dir.write("detail/constants.cuh", "// 1\n");
  const auto create = [&](OnMiss on_miss) {
    Runtime runtime({.on_miss = on_miss});
    runtime.add_template({.name = "k", .file = top});
    return counters_after(runtime, KernelSpec{.template_name = "k"}).compiles;
  };
  CHECK(create(OnMiss::compile) == 1);
  for (const std::string& path : {nested, top}) {
    CHECK(create(OnMiss::fail) == 0);
    const auto time = fs::last_write_time(path);
    std::ofstream(path, std::ios::app) << "// edited\n";
    fs::last_write_time(path, time);
    check_throws<CacheError>([&] { return create(OnMiss::fail); }, {"other templates"});
    CHECK(create(OnMiss::compile) == 1);
  }
  dir.write("kernel.cuh", "#include CHOSEN_BY_A_MACRO\n");
  check_throws<ConfigError>([&] { return create(OnMiss::compile); }, {"kernel.cuh", "cannot follow"});
}

TEST_CASE_FIXTURE(Process, "recording keeps each distinct op once, and never replaces a file that is not a config") {
  const std::string path = dir / "recorded.json";
  const ScopedEnv recording("FUSEJIT_RECORD", path);
  Runtime runtime(logging);
  runtime.add_template({.name = "k", .source = "// code"});
  for (const int width : {1001, 1003, 1001}) counters_after(runtime, one_kernel(width));
  counters_after(runtime, KernelSpec{.template_name = "k"});
  const detail::Config config = detail::read_config(path);
  REQUIRE(config.entries.size() == 3);
  CHECK(entry_name(config.entries[1]) == "rms_norm.2");
  CHECK(Runtime().prewarm(path, {.check = true}).cached == 3);
  CHECK(warnings.empty());

  dir.write("recorded.json", "my notes");
  for (const int width : {1005, 1007}) counters_after(runtime, one_kernel(width));
  CHECK(read_file(path) == "my notes");
  CHECK(warnings.size() == 1);
}

TEST_CASE_FIXTURE(Process, "a miss among 20,000 entries reads few of them, and still names another target") {
  const std::string config = dir.write("d.json", config_with(one_kernel_op()));
  counters_after(Runtime(), one_kernel(1003));
  const cache::Folder folder(dir / "cache");
  const fs::path stored = folder.list().at(0).path;
  for (int i = 0; i < 20000; ++i) {
    const fs::path path = folder.path_of(cache::digest(std::to_string(i)));
    fs::create_directory(path.parent_path());
    fs::create_hard_link(stored, path);
  }
  const auto load = [&] { return Runtime({.on_miss = OnMiss::fail}).load(config); };
  const std::clock_t start = std::clock();
  check_throws<CacheError>(load, {"not among the many entries", "fusejit explain"});
  check_command({"prewarm", config, "--check", "--target", "sm_90"}, 1, {"not among the many entries"});
  const std::clock_t missed = std::clock();
  check_command({"explain", config, "--target", "sm_90"}, 0, {"none of the 20001 entries"});
  CHECK(4 * (missed - start) < std::clock() - missed);
  Runtime().prewarm(config, {.targets = {"sm_80"}});
  check_throws<CacheError>(load, {"target sm_80, but not for sm_90"});
}

TEST_CASE_FIXTURE(Process, "a target or a read-only folder that is repeated counts once") {
  std::vector<std::string> targets(1000, "sm_90");
  targets.insert(targets.end(), {"sm_80", "SM_90a"});
  const std::vector<detail::Target> distinct{{90}, {80}};
  CHECK(detail::choose_targets(targets, {}) == distinct);
  const std::string listed = fmt::format(R"("targets": {},)", detail::Json(targets).dump());
  CHECK(detail::choose_targets({}, detail::parse_config(config_with("", listed), "d.json")) == distinct);
  CHECK(detail::resolve_settings({.read_only_dirs = std::vector<fs::path>(1000, dir.path())}).store.read_only.size() ==
        1);
}

TEST_CASE_FIXTURE(Process, "a check explains 900 misses against 1,500 entries about as fast as it finds 1,500 hits") {
  const auto config_from = [&](int first, int count) {
    std::string ops = one_kernel_op(first);
    for (int i = 1; i < count; ++i) ops += "," + one_kernel_op(first + 2 * i);
    return dir.write(std::to_string(first) + ".json", config_with(ops, R"("targets": ["sm_90"],)"));
  };
  const auto time_check = [&](const std::string& config, std::size_t misses) {
    const std::clock_t start = std::clock();
    CHECK(Runtime().prewarm(config, {.check = true}).missing.size() == misses);
    return std::clock() - start;
  };
  const std::string cached = config_from(1001, 1500);
  REQUIRE(Runtime().prewarm(cached).compiled == 1500);
  CHECK(time_check(config_from(5001, 900), 900) < 2 * time_check(cached, 0));
}

TEST_SUITE_END();

}  // namespace fusejit::tests
