#include <fcntl.h>
#include <unistd.h>

#include "cache/folder.hpp"
#include "runtime/spec/json.hpp"
#include "tests/kernels/harness.hpp"
#include "tests/support/messages.hpp"
#include "tools/safetensors.hpp"

namespace fusejit::tests {
namespace {

struct Workspace {
  TempDir dir;
  ScopedEnv cache_dir{"FUSEJIT_CACHE_DIR", dir / "cache"};
  std::string config =
      dir.write("d.json", config_with(one_kernel_op(1001) + "," + one_kernel_op(1003), R"("targets": ["sm_90"],)"));

  [[nodiscard]] std::string tensors(const std::map<std::string, HostTensor>& named) const {
    return dir.write("in.safetensors", tools::encode_safetensors(named));
  }

  [[nodiscard]] Outcome run_into(const std::string& output) const {
    return command({"run", config, "--op", "w1001", "--dynamic-size", "1", "--reference", "--output", output});
  }
};

}  // namespace

TEST_SUITE_BEGIN("tools");

TEST_CASE_FIXTURE(Workspace, "bad usage and bad configs exit with 2") {
  check_command({}, 2, {"prewarm"});
  check_command({"--help"}, 0, {"prewarm"});
  check_command({"prewarm"}, 2, {"CONFIG"});
  check_command({"prewarm", config, "--jobs", "0"}, 2, {"--jobs"});
  check_command({"prewarm", config, "--target", "h100"}, 2, {"h100", "sm_90"});
  check_command({"prewarm", dir.write("bad.json", "{")}, 2, {"bad.json", "line 1"});
  check_command({"run", config, "--op", "w1002"}, 2, {"did you mean"});
  CHECK_FALSE(std::filesystem::exists(dir / "cache"));
}

TEST_CASE_FIXTURE(Workspace, "prewarm fills the cache, and --check proves it") {
  check_command({"prewarm", config, "--check"}, 1, {"op \"w1003\"", "2 missing"});
  CHECK_FALSE(std::filesystem::exists(dir / "cache"));
  check_command({"prewarm", config}, 0, {"2 compiled"});
  check_command({"prewarm", config, "--check"}, 0, {"0 missing"});
  const auto report =
      detail::Json::parse(command({"prewarm", "--target", "sm_90", "--target", "sm_75", config, "--json"}).out);
  CHECK((report["kernels"] == 4 && report["compiled"] == 2 && report["cached"] == 2));
  check_command({"prewarm", config, "--target", "sm_999"}, 1,
                {"NVRTC 12.0", "does not know sm_999", FUSEJIT_FAKE_NVRTC});
}

TEST_CASE_FIXTURE(Workspace, "prewarm takes the GPUs present as targets, and fails if the cap is too small") {
  check_command({"prewarm", dir.write("any.json", config_with(one_kernel_op()))}, 0, {"2 kernels"});
  check_command(
      {"prewarm", dir.write("small.json", config_with(one_kernel_op(2001), R"("cache": {"max_bytes": 9000},)"))}, 1,
      {"max_bytes"});
}

TEST_CASE_FIXTURE(Workspace, "explain shows the plan, the source and the cache's state, and stores nothing") {
  check_command({"explain", config, "--op", "w1001"}, 0,
                {"staged_rows schedule", "key: ", "miss: there are no entries", "registers", "kWidth = 1001"});
  CHECK_FALSE(std::filesystem::exists(dir / "cache"));
  command({"prewarm", config});
  check_command({"explain", config, "--op", "w*"}, 0, {"cache: hit", "kWidth = 1003"});
  check_command({"explain", config, "--target", "sm_80"}, 0, {"miss: it is cached for the target sm_90"});
}

TEST_CASE_FIXTURE(Workspace, "the cache commands list, verify and prune") {
  command({"prewarm", config});
  check_command({"cache", "list"}, 0, {"rms_norm f16 staged_rows", "sm_90", "2 entries"});
  check_command({"doctor"}, 0, {"Fake GPU 0", "NVRTC: 12.0", "2 entries", "can compile"});
  std::filesystem::resize_file(cache::Folder(dir / "cache").list().at(0).path, 3000);
  check_command({"cache", "verify"}, 1, {"checksum", "1 damaged"});
  check_command({"cache", "prune"}, 0, {"removed 1 damaged and 0"});
  check_command({"cache", "verify"}, 0, {"1 entries, 0 damaged"});
  check_command({"cache", "prune", "--max-bytes", "0"}, 0, {"0 entries"});
}

TEST_CASE_FIXTURE(Workspace, "run and bench fail when outputs are wrong, as the fake driver's are") {
  check_command({"run", config, "--op", "w1001", "--dynamic-size", "2"}, 1, {"[2, 1001]", "WRONG"});
  const Outcome bench = command({"bench", config, "--dynamic-size", "2", "--json"});
  CHECK(bench.status == 1);
  CHECK(detail::Json::parse(bench.out)["cases"][0]["bytes"] == 2 * 2 * 1001 * 2);
}

TEST_CASE_FIXTURE(Workspace, "the reference runs on files") {
  const std::string input = tensors({{"x", filled(DType::f16, {2, 1001}, 3)}});
  check_command({"run", config, "--op", "w1001", "--input", input, "--output", dir / "out.safetensors", "--reference"},
                0, {"CPU"});
  CHECK((tools::SafetensorsReader(dir / "out.safetensors").read("y") == filled(DType::f16, {2, 1001}, 1)));
  check_command({"run", config, "--op", "w1001", "--input", input, "--output", input, "--reference"}, 2,
                {"would replace"});
}

TEST_CASE_FIXTURE(Workspace,
                  "run takes a cache's old contents from the input, and bench counts only its touched places") {
  const std::string qkv = dir.write(
      "qkv.json",
      config_with(
          R"({"name": "a", "op": "qkv", "dtype": "f32", "shape": [2, 1, 2], "kv_heads": 1, "inputs": ["slots"], "outputs": ["k_cache"]})"));
  const std::string input = tensors({{"x", filled(DType::f32, {2, 1, 2}, 0)},
                                     {"k", tensor_of_values(DType::f32, {2, 1, 2}, {1, 2, 3, 4})},
                                     {"slots", tensor_of_values(DType::int64, {2}, {-1, 1})},
                                     {"k_cache", filled(DType::f32, {3, 1, 1, 2}, 9)}});
  check_command({"run", qkv, "--input", input, "--output", dir / "out.safetensors", "--reference"}, 0, {"CPU"});
  CHECK(values_of(tools::SafetensorsReader(dir / "out.safetensors").read("k_cache")) ==
        std::vector<double>{9, 9, 3, 4, 9, 9});
  // x, y, k, two places of the cache, and two slots.
  CHECK(detail::Json::parse(command({"bench", qkv, "--json"}).out)["cases"][0]["bytes"] == 5 * 16);
}

TEST_CASE_FIXTURE(Workspace, "a damaged or mismatched safetensors file is refused before anything compiles") {
  const auto refused = [&](const std::string& input, std::initializer_list<std::string> parts) {
    check_command({"run", config, "--op", "w1001", "--input", input}, 2, parts);
  };
  refused(tensors({{"hidden", filled(DType::f16, {2, 1001}, 1)}}), {"in.safetensors", "no tensor \"x\""});
  refused(tensors({{"x", filled(DType::f32, {2, 1001}, 1)}}), {"x is f32", "f16", "Convert"});
  refused(tensors({{"w1001.x", filled(DType::f16, {2, 1000}, 1)}}), {"[2, 1000]", "[-1, 1001]"});
  std::filesystem::resize_file(dir / "in.safetensors", 1000);
  refused(dir / "in.safetensors", {"damaged", "ends before", "again"});
  refused(config, {"not a safetensors file"});
  refused(dir / "absent", {"No such file"});
  CHECK_FALSE(std::filesystem::exists(dir / "cache"));
}

TEST_CASE_FIXTURE(Workspace, "run writes through a pipe, a device and an open descriptor") {
  REQUIRE(run_into(dir / "plain").status == 0);
  const std::string wanted = read_file(dir / "plain");
  const auto rest_of = [&](const cache::File& file) {
    std::string bytes(2 * wanted.size(), '\0');
    bytes.resize(std::max<ssize_t>(::read(file.descriptor(), bytes.data(), bytes.size()), 0));
    return bytes;
  };

  REQUIRE(::mkfifo((dir / "pipe").c_str(), 0600) == 0);
  std::filesystem::create_symlink("pipe", dir / "link");
  const cache::File pipe(dir / "pipe", O_RDONLY);
  for (const char* name : {"pipe", "link"}) {
    CHECK(run_into(dir / name).status == 0);
    CHECK(rest_of(pipe) == wanted);
  }
  CHECK(std::filesystem::is_fifo(dir / "pipe"));

  const cache::File held(dir.write("held", ""), O_RDONLY);
  CHECK(run_into(fmt::format("/dev/fd/{}", held.descriptor())).status == 0);
  CHECK(rest_of(held) == wanted);

  // A terminal of the test's own, so that a fault could not replace a device that the machine needs.
  const cache::File terminal("/dev/ptmx", O_RDWR | O_NOCTTY);
  REQUIRE(::unlockpt(terminal.descriptor()) == 0);
  CHECK(run_into(::ptsname(terminal.descriptor())).status == 0);
  CHECK(eventually([&] { return !rest_of(terminal).empty(); }));
}

TEST_CASE_FIXTURE(Workspace, "where run's output is standard output, its report goes to standard error") {
  REQUIRE(run_into(dir / "plain").status == 0);
  const cache::File redirected(dir.write("redirected", ""), O_WRONLY);
  std::fflush(stdout);
  const int saved = ::dup(STDOUT_FILENO);
  REQUIRE(saved >= 0);
  ::dup2(redirected.descriptor(), STDOUT_FILENO);
  const Outcome outcome = run_into("/dev/fd/1");
  ::dup2(saved, STDOUT_FILENO);
  ::close(saved);
  CHECK(outcome.out == read_file(dir / "plain"));
  check_says(outcome.err, {"w1001", "CPU"});
}

TEST_CASE_FIXTURE(Workspace, "run refuses an output that is one of its inputs, by any name") {
  const std::string no_choices = R"({"version": 1, "tuned": []})";
  dir.write("d.json",
            config_with(one_kernel_op(), R"("tuning": "t.json", "templates": [{"name": "k", "file": "k.cuh"}],)"));
  const ScopedEnv fallback("FUSEJIT_CONFIG", dir.write("base.json", config_with("", R"("tuning": "base.t.json",)")));
  std::vector<std::string> inputs{config,
                                  dir / "base.json",
                                  dir.write("t.json", no_choices),
                                  dir.write("base.t.json", no_choices),
                                  dir.write("k.cuh", "#include \"inner.cuh\"\n"),
                                  dir.write("inner.cuh", "// code\n")};
  command({"prewarm", config, "--target", "sm_90"});
  inputs.push_back(cache::Folder(dir / "cache").list().at(0).path);
  std::filesystem::create_symlink("t.json", inputs.emplace_back(dir / "symlink"));
  std::filesystem::create_hard_link(dir / "t.json", inputs.emplace_back(dir / "hard link"));
  const ScopedEnv recording("FUSEJIT_RECORD", inputs.emplace_back(dir / "yet to be made.json"));
  for (const std::string& input : inputs) {
    const std::string before = read_file(input);
    const Outcome outcome = run_into(input);
    CHECK_MESSAGE(outcome.status == 2, input);
    check_says(outcome.err, {"would replace"});
    CHECK(read_file(input) == before);
  }
  check_says(run_into(dir.path()).err, {"is the folder"});
}

TEST_CASE_FIXTURE(Workspace, "a safetensors header may be as long as the format allows") {
  const std::string small = tools::encode_safetensors({{"x", filled(DType::f16, {1, 1001}, 3)}});
  const std::size_t data = small.size() - 2002;
  const auto with_header_of = [&](std::uint64_t bytes) {
    std::string header = small.substr(8, data - 8);
    header.resize(bytes, ' ');
    return dir.write("in.safetensors",
                     std::string(reinterpret_cast<const char*>(&bytes), 8) + header + small.substr(data));
  };
  check_command({"run", config, "--op", "w1001", "--reference", "--input", with_header_of(17 << 20)}, 0, {"CPU"});
  for (const auto& [claimed, cause] :
       {std::pair<std::uint64_t, const char*>{100'000'000, "ends inside its header"}, {100'000'001, "allows 100 MB"}}) {
    const std::string input = dir.write("in.safetensors", std::string(reinterpret_cast<const char*>(&claimed), 8));
    check_command({"run", config, "--input", input}, 2, {cause});
  }
}

TEST_SUITE_END();

}  // namespace fusejit::tests
