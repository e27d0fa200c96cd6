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

TEST_SUITE_END();

}  // namespace fusejit::tests
