// Real processes that share a cache, with real kills and injected I/O errors.
#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <deque>
#include <thread>

#include "cache/folder.hpp"
#include "runtime/spec/config.hpp"
#include "tests/fakes/fake_cuda.hpp"
#include "tests/kernels/cases.hpp"
#include "tests/support/messages.hpp"

namespace fusejit::tests {
namespace {

namespace fs = std::filesystem;

constexpr const char* kCompiled = "compiles 1, disk hits 0\n";
constexpr const char* kCached = "compiles 0, disk hits 1\n";
constexpr std::size_t kEntryBytes = 8192;

struct Server {
  TempDir dir;
  std::string cache = dir / "cache";
  std::string config = dir.write("deploy.json", config_with(one_kernel_op(), R"("targets": ["sm_90"],)"));

  [[nodiscard]] Environment with(Environment more = {}) const {
    more.insert({{"FUSEJIT_CACHE_DIR", cache}, {"FAKE_NVRTC_LOG", dir / "compiles"}});
    return more;
  }
  Outcome run(const char* mode, const Environment& more = {}) const {
    return Probe({mode, config}, with(more)).wait();
  }  // NOLINT(modernize-use-nodiscard)
  [[nodiscard]] std::size_t compiles() const { return read_file(dir / "compiles").size(); }

  [[nodiscard]] std::vector<fs::path> files() const {
    std::vector<fs::path> found;
    for (const auto& file : fs::recursive_directory_iterator(cache)) {
      if (file.is_regular_file() && file.path().filename() != "fusejit-usage") found.push_back(file);
    }
    return found;
  }
};

Environment fault(const char* function, int error) { return {{"FAULT", fmt::format("{}:{}", function, error)}}; }

void check_one_warning(const Outcome& outcome, const std::string& cause) {
  CHECK(outcome.status == 0);
  CHECK(std::ranges::count(outcome.err, '\n') == 1);
  check_says(outcome.err, {"warning", "memory", cause});
}

}  // namespace

TEST_SUITE_BEGIN("process");

TEST_CASE_FIXTURE(Server, "sixteen processes that want one kernel compile it once") {
  std::deque<Probe> probes;
  for (int i = 0; i < 16; ++i) {
    probes.emplace_back(std::vector<std::string>{"load", config}, with({{"FAKE_NVRTC_DELAY_MS", "400"}}));
  }
  for (Probe& probe : probes) {
    const Outcome outcome = probe.wait();
    CHECK(outcome.status == 0);
    CHECK(outcome.err == "");
  }
  CHECK(compiles() == 1);
  CHECK(files().size() == 1);
}

TEST_CASE_FIXTURE(Server, "a failure to publish costs one warning and leaves no partial entry, but fails a prewarm") {
  dir.write("deploy.json", config_with(one_kernel_op(1001) + "," + one_kernel_op(1003), R"("targets": ["sm_90"],)"));
  for (const auto& [function, error] : {std::pair{"write", ENOSPC},
                                        {"write", EDQUOT},
                                        {"close", ENOSPC},
                                        {"close", EDQUOT},
                                        {"rename", ENOSPC},
                                        {"rename", EDQUOT},
                                        {"rename", ENOENT},
                                        {"rename", ESTALE},
                                        {"rename", EBUSY}}) {
    const std::string cause = std::generic_category().message(error);
    const Outcome served = run("load", fault(function, error));
    CHECK(served.out == "compiles 2, disk hits 0\n");
    check_one_warning(served, cause);
    const Outcome prewarmed = run("prewarm", fault(function, error));
    CHECK(prewarmed.status == 1);
    check_says(prewarmed.err, {"deploy.json", cause});
    CHECK(files().empty());
  }
}

TEST_CASE_FIXTURE(Server, "a file system without locks still caches") {
  const Outcome outcome = run("load", fault("flock", ENOLCK));
  CHECK(outcome.out == kCompiled);
  CHECK(outcome.err == "");
  CHECK(files().size() == 1);
  CHECK(run("load", fault("flock", ENOLCK)).out == kCached);
}

TEST_CASE_FIXTURE(Server, "the cap holds where appends overwrite each other, with locks and without") {
  for (Environment network : {Environment{}, fault("flock", ENOLCK)}) {
    fs::remove_all(cache);
    network["RACY_APPENDS"] = "1";
    std::deque<Probe> probes;
    for (int i = 0; i < 8; ++i) {
      std::string ops = one_kernel_op(1001 + 100 * i);
      for (int more = 1; more < 6; ++more) ops += "," + one_kernel_op(1001 + 100 * i + 2 * more);
      const std::string settings = fmt::format(R"("cache": {{"max_bytes": {}}},)", 30 * kEntryBytes);
      probes.emplace_back(
          std::vector<std::string>{"load", dir.write(fmt::format("{}.json", i), config_with(ops, settings))},
          with(network));
    }
    for (Probe& probe : probes) CHECK(probe.wait().err == "");
    CHECK(compiles() % 48 == 0);
    CHECK(files().size() <= 30);
  }
}

TEST_CASE_FIXTURE(Server, "a server without NVRTC takes a lower target's kernels") {
  check_command({"prewarm", config, "--target", "sm_80", "--cache-dir", cache}, 0, {"1 compiled"});
  const Outcome outcome = run("load", {{"FUSEJIT_NVRTC", dir / "nothing.so"},
                                       {"PROBE_GPU", std::to_string(fake_cuda::kSm86)},
                                       {"FUSEJIT_LOG", "info"}});
  CHECK(outcome.out == kCached);
  check_says(outcome.err, {"takes the kernels for sm_80"});
}

TEST_CASE_FIXTURE(Server, "a cache folder that cannot exist falls back to memory") {
  check_one_warning(run("load", {{"FUSEJIT_CACHE_DIR", config + "/cache"}}), "Not a directory");
  check_one_warning(run("load", {{"FUSEJIT_CACHE_DIR", ""}, {"XDG_CACHE_HOME", ""}, {"HOME", ""}}),
                    "FUSEJIT_CACHE_DIR");
}

TEST_CASE_FIXTURE(Server, "the default folder is private, and is not trusted otherwise") {
  const Environment home{{"FUSEJIT_CACHE_DIR", ""}, {"XDG_CACHE_HOME", dir / "xdg"}};
  CHECK(run("load", home).out == kCompiled);
  CHECK(fs::status(dir / "xdg/fusejit").permissions() == fs::perms::owner_all);
  CHECK(run("load", home).out == kCached);
  fs::permissions(dir / "xdg/fusejit", fs::perms::all);
  const Outcome exposed = run("load", home);
  CHECK(exposed.out == kCompiled);
  check_one_warning(exposed, "other users can write");
}

TEST_CASE_FIXTURE(Server, "a lock holder that dies or stops does not hold up the next process") {
  for (const int signal : {SIGKILL, SIGSTOP}) {
    fs::remove_all(cache);
    const std::size_t before = compiles();
    const Probe holder({"load", config}, with({{"FAKE_NVRTC_HOLD", config}}));
    REQUIRE(eventually([&] { return compiles() > before; }));
    const auto start = std::chrono::steady_clock::now();
    Probe waiter({"load", config}, with());
    holder.signal(signal);
    CHECK(waiter.wait().out == kCompiled);
    CHECK(std::chrono::steady_clock::now() - start < std::chrono::seconds(signal == SIGKILL ? 8 : 18));
    CHECK(run("load").out == kCached);
  }
}

TEST_CASE_FIXTURE(Server, "a damaged entry is noticed and rebuilt") {
  run("load");
  const std::string sound = read_file(files().at(0));
  std::string altered = sound;
  altered.back() ^= 1;
  for (const std::string& bytes : {sound.substr(0, sound.size() / 2), altered, std::string()}) {
    std::ofstream(files().at(0), std::ios::binary) << bytes;
    check_says(run("load", {{"FUSEJIT_ON_MISS", "fail"}}).err, {"op \"w1001\"", "is damaged"});
    const Outcome outcome = run("load");
    CHECK(outcome.out == kCompiled);
    check_says(outcome.err, {"is damaged", "rebuilding"});
    CHECK(read_file(files().at(0)) == sound);
  }
}

TEST_CASE_FIXTURE(Server, "another NVRTC is a hit for a server, and a rebuild for prewarm") {
  const Environment newer{{"FAKE_NVRTC_MAJOR", "13"}};
  CHECK(run("prewarm").out == kCompiled);
  CHECK(run("load", newer).out == kCached);
  CHECK(run("prewarm", newer).out == kCompiled);
  CHECK(run("prewarm", newer).out == kCached);
}

TEST_CASE_FIXTURE(Server, "code that the driver rejects is a miss, and the error names both versions") {
  const Environment too_new{{"FAKE_NVRTC_MAJOR", "99"}};
  check_says(run("load", too_new).err, {"CUDA 12.4", "NVRTC 99.0", FUSEJIT_FAKE_NVRTC, "Update the driver"});
  check_says(run("load", {{"FUSEJIT_ON_MISS", "fail"}}).err, {"CUDA 12.4", "NVRTC 99.0"});
  CHECK(run("load").out == kCompiled);
  CHECK(run("load").out == kCached);
}

TEST_CASE_FIXTURE(Server, "a prewarmed cache can be moved, and serves a machine without NVRTC") {
  const Environment bare{{"FUSEJIT_NVRTC", dir / "nothing.so"}};
  check_says(run("load", bare).err, {"FUSEJIT_NVRTC", "nothing.so", "prewarm"});
  CHECK(run("prewarm", {{"FAKE_CUDA_NO_GPU", "1"}}).out == kCompiled);
  fs::rename(cache, dir / "moved");
  cache = dir / "moved";
  CHECK(run("load", bare).out == kCached);
  CHECK(run("prewarm", bare).out == kCached);
}

TEST_CASE_FIXTURE(Server, "a missing GPU, a wrong library and an old NVRTC say what to do") {
  check_says(run("load", {{"FAKE_CUDA_NO_GPU", "1"}}).err, {"needs a GPU", "nvidia-smi"});
  check_says(run("load", {{"FUSEJIT_NVRTC", "libm.so.6"}}).err, {"nvrtcVersion", "Set FUSEJIT_NVRTC"});
  check_says(run("load", {{"FAKE_NVRTC_MAJOR", "11"}}).err, {"NVRTC 11.0", FUSEJIT_FAKE_NVRTC, "12.0 or later"});
}

TEST_CASE_FIXTURE(Server, "200 kills at random moments leave a cache that verifies and serves") {
  constexpr std::size_t kChurnCap = 200000;  // as in probe.cpp
  Dice dice(5);
  for (int round = 0; round < 100; ++round) {
    const std::size_t before = compiles();
    const std::string width = std::to_string(1001 + 100 * round);
    Probe first({"churn", width}, with());
    Probe second({"churn", width}, with());
    // By the third compile, one of the two has published, however slow the disk is.
    const std::size_t awaited = round % 10 == 0 ? 3 : 1;
    REQUIRE(eventually([&] { return compiles() >= before + awaited; }));
    for (Probe* probe : {&first, &second}) {
      std::this_thread::sleep_for(std::chrono::microseconds(dice.between(0, 6000)));
      probe->signal(SIGKILL);
      const Outcome outcome = probe->wait();
      CHECK(outcome.status == 128 + SIGKILL);
      CHECK(outcome.err == "");
    }
  }
  check_command({"cache", "verify", "--cache-dir", cache}, 0, {"0 damaged"});
  CHECK_FALSE(cache::Folder(cache).list().empty());
  // A kill may come between an entry and the eviction that it calls for. The next writer makes up for all of those.
  dir.write("deploy.json", config_with(one_kernel_op(7), fmt::format(R"("cache": {{"max_bytes": {}}},)", kChurnCap)));
  CHECK(run("load").out == kCompiled);
  CHECK(cache::Folder(cache).list().size() <= kChurnCap / kEntryBytes);
  CHECK(run("load").out == kCached);
}

TEST_CASE_FIXTURE(Server, "many processes record one config, which prewarms all that they need") {
  const std::string record = dir / "recorded.json";
  std::deque<Probe> probes;
  for (int i = 0; i < 8; ++i) {
    const std::string own =
        dir.write(fmt::format("{}.json", i), config_with(one_kernel_op() + "," + one_kernel_op(2001 + 2 * i)));
    probes.emplace_back(std::vector<std::string>{"load", own}, with({{"FUSEJIT_RECORD", record}}));
  }
  for (Probe& probe : probes) CHECK(probe.wait().err == "");
  CHECK(detail::read_config(record).entries.size() == 9);
  cache = dir / "fresh";
  check_command({"prewarm", record, "--cache-dir", cache}, 0, {"9 compiled"});
  CHECK(Probe({"load", dir / "5.json"}, with({{"FUSEJIT_ON_MISS", "fail"}})).wait().out == "compiles 0, disk hits 2\n");
}

TEST_CASE_FIXTURE(Server, "24 processes add to a record of 2,000 ops, and none is lost") {
  std::string ops = one_kernel_op(10001);
  for (int i = 1; i < 2000; ++i) ops += "," + one_kernel_op(10001 + 2 * i);
  const std::string record = dir.write("recorded.json", config_with(ops));
  std::deque<Probe> probes;
  for (int i = 0; i < 24; ++i) {
    const std::string own = dir.write(fmt::format("{}.json", i), config_with(one_kernel_op(2001 + 2 * i)));
    probes.emplace_back(std::vector<std::string>{"load", own}, with({{"FUSEJIT_RECORD", record}}));
  }
  for (Probe& probe : probes) CHECK(probe.wait().err == "");
  CHECK(detail::read_config(record).entries.size() == 2024);
}

TEST_CASE_FIXTURE(Server, "4 processes record 100 ops each where some or all have no flock, and none is lost") {
  for (const int without_flock : {4, 2}) {
    const std::string record = dir / fmt::format("{}.json", without_flock);
    std::deque<Probe> probes;
    for (int i = 0; i < 4; ++i) {
      Environment environment = i < without_flock ? fault("flock", i % 2 == 0 ? ENOLCK : ENOSYS) : Environment{};
      environment["FUSEJIT_RECORD"] = record;
      probes.emplace_back(std::vector<std::string>{"create", std::to_string(1001 + 1000 * i)}, with(environment));
    }
    for (Probe& probe : probes) CHECK(probe.wait().err == "");
    CHECK(detail::read_config(record).entries.size() == 400);
    CHECK_FALSE(fs::exists(record + ".lock"));
  }
}

TEST_CASE_FIXTURE(Server, "a record that cannot be written is left whole, with a warning") {
  const std::string text = "// mine\n" + config_with(one_kernel_op(7));
  const std::string record = dir.write("recorded.json", text);
  for (const char* function : {"write", "close", "rename"}) {
    Environment environment = fault(function, ENOSPC);
    environment["FUSEJIT_RECORD"] = record;
    check_says(run("load", environment).err, {"not being recorded"});
    CHECK(read_file(record) == text);
  }
}

TEST_CASE_FIXTURE(Server, "a load does not hold its kernels' sources for each op") {
  constexpr int kOps = 1000;
  constexpr int kMostKibibytesForAnOp = 64;  // the headers of one kernel are twice that
  const auto peak_with = [&](const std::string& ops) {
    return std::stoi(Probe({"peak", dir.write("many.json", config_with(ops))}, with()).wait().out);
  };
  std::string alike = one_kernel_op();
  std::string distinct = alike;
  for (int i = 1; i < kOps; ++i) {
    alike += fmt::format(
        R"(, {{"name": "{}", "op": "rms_norm", "dtype": "f16", "shape": [-1, 4096], "inputs": ["weight"]}})", i);
    distinct += "," + one_kernel_op(1001 + 2 * i);
  }
  const int least = peak_with(one_kernel_op());
  CHECK(peak_with(alike) - least < kOps * kMostKibibytesForAnOp);
  CHECK(peak_with(distinct) - least < kOps * kMostKibibytesForAnOp);
}

TEST_SUITE_END();

}  // namespace fusejit::tests
