// These also run under ThreadSanitizer.
#include <atomic>
#include <fusejit/fusejit.hpp>
#include <thread>
#include <utility>

#include "cache/digest.hpp"
#include "cache/folder.hpp"
#include "runtime/support/parallel.hpp"
#include "tests/fakes/fake_cuda.hpp"
#include "tests/kernels/harness.hpp"
#include "tests/support/messages.hpp"

namespace fusejit::tests {
namespace {

using detail::parallel_for;

RmsNorm one_kernel(std::size_t number) {
  return {.dtype = DType::f16, .shape = {-1, static_cast<std::int64_t>(1001 + 2 * number)}};
}

struct Site {
  TempDir dir;
  ScopedEnv cache_dir{"FUSEJIT_CACHE_DIR", dir / "cache"};
  ScopedEnv log{"FAKE_NVRTC_LOG", dir / "compiles"};
  tools::DeviceTensor x{DType::f16, {2, 1001}};

  [[nodiscard]] std::size_t compiles() const { return read_file(dir / "compiles").size(); }
};

}  // namespace

TEST_SUITE_BEGIN("threads");

TEST_CASE_FIXTURE(Site, "threads in several runtimes compile each kernel once, and record it once") {
  const ScopedEnv slow("FAKE_NVRTC_DELAY_MS", "30");
  const ScopedEnv recording("FUSEJIT_RECORD", dir / "recorded.json");
  int messages = 0;
  const std::array runtimes{Runtime({.log = [&](LogLevel, std::string_view) { ++messages; }}), Runtime()};
  parallel_for(32, 16, [&](std::size_t i) { static_cast<void>(runtimes[i % 2].create(one_kernel(i / 8))); });
  CHECK(compiles() == 4);
  CHECK(messages == 4);
  CHECK(Runtime().prewarm(dir / "recorded.json").cached == 4);
}

TEST_CASE_FIXTURE(Site, "a compile blocks neither launches nor other kernels") {
  const Runtime runtime;
  const Op op = runtime.create(one_kernel(0));
  const ScopedEnv hold("FAKE_NVRTC_HOLD", dir.write("hold", ""));
  std::jthread compiling([&] { static_cast<void>(runtime.create(one_kernel(1))); });
  CHECK(eventually([&] { return compiles() == 2; }));
  std::atomic<int> launched = 0;
  parallel_for(8, 8, [&](std::size_t) {
    const int before = fake_cuda::launch_count();
    for (int i = 0; i < 100; ++i) op.launch({.x = x.view(), .y = x.view()});
    runtime.create(one_kernel(0)).launch({.x = x.view(), .y = x.view()});
    launched += fake_cuda::launch_count() - before;
  });
  CHECK(launched == 808);
  CHECK(runtime.counters().compiles == 1);
  std::filesystem::remove(dir / "hold");
}

TEST_CASE_FIXTURE(Site, "threads that launch one op on new shapes each get their own shape's grid") {
  constexpr std::int64_t kMostRows = 40;
  const tools::DeviceTensor rows_of_x(DType::f16, {kMostRows, 4001});
  const Op op = Runtime().create(RmsNorm{.dtype = DType::f16, .shape = {-1, 4001}});
  std::atomic<int> wrong = 0;
  parallel_for(8, 8, [&](std::size_t thread) {
    for (std::int64_t i = 0; i < 5 * kMostRows; ++i) {
      const std::int64_t rows = 1 + (i + static_cast<std::int64_t>(thread)) % kMostRows;
      const Tensor some{rows_of_x.view().data, DType::f16, {rows, 4001}};
      op.launch({.x = some, .y = some});
      wrong += std::cmp_equal(fake_cuda::last_launch().blocks, rows) ? 0 : 1;
    }
  });
  CHECK(wrong == 0);
}

TEST_CASE_FIXTURE(Site, "a deployment's kernels compile side by side" *
                            doctest::skip(std::thread::hardware_concurrency() < 2)) {
  const std::string config = dir.write("d.json", config_with(one_kernel_op(1001) + "," + one_kernel_op(1003)));
  const ScopedEnv hold("FAKE_NVRTC_HOLD", dir.write("hold", ""));
  std::jthread loading([&] { static_cast<void>(Runtime().load(config)); });
  CHECK(eventually([&] { return compiles() == 2; }));
  std::filesystem::remove(dir / "hold");
}

TEST_CASE_FIXTURE(Site, "readers beside eviction see a whole entry or none") {
  const cache::Folder folder(dir.path());
  std::atomic<int> wrong = 0;
  std::atomic<int> found = 0;
  parallel_for(4, 4, [&](std::size_t thread) {
    for (int i = 0; i < 300; ++i) {
      const std::string key = cache::digest(std::to_string((i + thread) % 12));
      if (const auto entry = folder.find(key)) ++(entry->payload == key ? found : wrong);
      if (i % 3 == 0) {
        folder.publish({cache::digest(std::to_string(i / 3 % 12)), {}, cache::digest(std::to_string(i / 3 % 12))},
                       30000);
      }
    }
  });
  CHECK(wrong == 0);
  CHECK(found > 0);
}

TEST_SUITE_END();

}  // namespace fusejit::tests
