// GPUs that are a little newer than the compiler, or than the cache.
#include <fusejit/fusejit.hpp>

#include "cache/folder.hpp"
#include "runtime/planning/render.hpp"
#include "tests/fakes/fake_cuda.hpp"
#include "tests/kernels/harness.hpp"
#include "tests/support/messages.hpp"

namespace fusejit::tests {
namespace {

constexpr const char* kFp4Op = R"({"name": "fp4", "op": "add", "dtype": "bf16", "shape": [-1, 64],
                                   "quant": {"dtype": "fp4_e2m1", "mode": "mx"}})";

struct Fleet {
  TempDir dir;
  std::string cache = dir / "cache";
  std::string log;

  Runtime runtime(OnMiss on_miss) {
    return Runtime(
        {.cache_dir = cache, .on_miss = on_miss, .log = [this](LogLevel, std::string_view line) { log += line; }});
  }
  std::string prewarmed(const std::string& ops, const std::string& target) {
    const std::string config = dir.write("deploy.json", config_with(ops));
    check_command({"prewarm", config, "--target", target, "--cache-dir", cache}, 0, {"compiled"});
    return config;
  }
  // Whether `prewarm --check` passes, which must be whether a server starts.
  bool serves(const std::string& config, int ordinal) {
    const std::string target = detail::device_of(primary_context(ordinal)).target.name();
    const bool checked = command({"prewarm", config, "--check", "--target", target, "--cache-dir", cache}).status == 0;
    const std::string error =
        message_of<CacheError>([&] { return runtime(OnMiss::fail).load(config, primary_context(ordinal)); });
    CHECK_MESSAGE(checked == (error.find("not in the cache") == std::string::npos), error);
    return checked;
  }
};

}  // namespace

TEST_SUITE_BEGIN("runtime");

TEST_CASE_FIXTURE(Fleet, "a target that NVRTC does not know is compiled as the nearest lower one") {
  const std::string config = dir.write("deploy.json", config_with(kFp4Op));
  CHECK(runtime(OnMiss::compile).load(config, primary_context(fake_cuda::kSm103)).op_names().size() == 1);
  check_says(log, {"for sm_103", "as sm_100"});
  const cache::Folder folder(cache);
  check_says(folder.find(folder.list().at(0).key).value().payload, {" 100 "});  // with no suffix
  CHECK(serves(config, fake_cuda::kSm103));
  check_command({"prewarm", config, "--target", "sm_121", "--cache-dir", cache}, 0, {"2 compiled"});
  check_command({"prewarm", config, "--target", "sm_130", "--cache-dir", cache}, 1, {"does not know sm_130"});
}

TEST_CASE_FIXTURE(Fleet, "a server that cannot compile takes the kernels of the nearest lower target") {
  const std::string config = prewarmed(one_kernel_op(), "sm_75");
  CHECK_FALSE(serves(config, fake_cuda::kSm86));
  prewarmed(one_kernel_op(), "sm_89");
  CHECK_FALSE(serves(config, fake_cuda::kSm86));
  prewarmed(one_kernel_op(), "sm_80");
  CHECK(serves(config, fake_cuda::kSm86));
  check_says(log, {"op \"w1001\" is not cached for sm_86, and takes the kernels for sm_80"});
  CHECK_FALSE(serves(config, 0));
  check_command({"explain", config, "--target", "sm_86", "--cache-dir", cache}, 0, {"cached kernels for sm_80"});

  const Runtime compiling = runtime(OnMiss::compile);
  static_cast<void>(compiling.load(config, primary_context(fake_cuda::kSm86)));
  CHECK(compiling.counters().compiles == 1);
  const detail::Key own(render_all(parse_op(one_kernel_op()), detail::Target{86}).at(0));
  std::filesystem::resize_file(cache::Folder(cache).path_of(own.whole), 100);
  CHECK_FALSE(serves(config, fake_cuda::kSm86));
}

TEST_CASE_FIXTURE(Fleet, "a Tegra takes no desktop GPU's code, and gives none") {
  std::string config;
  for (const char* target : {"sm_80", "sm_86", "sm_100"}) config = prewarmed(one_kernel_op(), target);
  CHECK_FALSE(serves(config, fake_cuda::kSm87));
  CHECK_FALSE(serves(config, fake_cuda::kSm101));
  for (const char* target : {"sm_88", "sm_110"}) {
    check_command({"prewarm", config, "--check", "--target", target, "--cache-dir", cache}, 1, {"1 missing"});
  }
  check_command({"prewarm", config, "--target", "sm_101", "--cache-dir", cache}, 1, {"does not know sm_101"});

  std::filesystem::remove_all(cache);
  prewarmed(one_kernel_op(), "sm_87");
  CHECK(serves(config, fake_cuda::kSm87));
  check_command({"prewarm", config, "--check", "--target", "sm_89", "--cache-dir", cache}, 1, {"1 missing"});
}

TEST_CASE_FIXTURE(Fleet, "code that NVRTC 12.8 tied to one architecture is not offered to a later one") {
  const std::string config = prewarmed(kFp4Op, "sm_100");
  const cache::Folder folder(cache);
  for (const auto& [version, portable] : {std::pair{"12.9", true}, {"12.8", false}}) {
    for (const cache::StoredFile& file : folder.list()) {
      cache::Entry entry = folder.find(file.key).value();
      entry.labels["nvrtc"] = version;
      folder.publish(entry, 1 << 20);
    }
    CHECK(serves(config, fake_cuda::kSm103) == portable);
    CHECK(serves(config, fake_cuda::kSm100));
  }
}

TEST_SUITE_END();

}  // namespace fusejit::tests
