#include "runtime/spec/recorder.hpp"

#include <unistd.h>

#include <ctime>
#include <fusejit/fusejit.hpp>

#include "runtime/spec/entry_json.hpp"
#include "tests/support/messages.hpp"

namespace fusejit::tests {
namespace {

namespace fs = std::filesystem;

detail::OpSpec norm_named(const std::string& name, std::optional<double> eps = {}, std::int64_t width = 1001) {
  return validated(detail::to_op_spec(RmsNorm{.name = name, .dtype = DType::f16, .shape = {-1, width}, .eps = eps}));
}

// Whether `text` is `old` with nothing but insertions.
bool only_grew(std::string_view old, std::string_view text) {
  for (const char c : text) old.remove_prefix(old.starts_with(c) ? 1 : 0);
  return old.empty();
}

struct Recording {
  using Names = std::vector<std::string>;

  TempDir dir;
  std::string path = dir / "recorded.json";
  std::vector<std::string> warnings;
  detail::Monitor monitor{[this](LogLevel level, std::string_view message) {
    if (level == LogLevel::warning) warnings.emplace_back(message);
  }};
  detail::Recorder recorder{path, monitor, std::chrono::milliseconds(50)};

  static void add_with(detail::Recorder& writer, const detail::Entry& entry) { writer.add({&entry, 1}, {90}); }
  void add(const detail::Entry& entry) { add_with(recorder, entry); }

  [[nodiscard]] Names names() const {
    Names all;
    for (const detail::Entry& entry : detail::read_config(path).entries) all.push_back(entry_name(entry));
    return all;
  }
  [[nodiscard]] detail::OpSpec op(const std::string& name) const {
    return std::get<detail::OpSpec>(detail::read_config(path).entry(name));
  }
};

}  // namespace

TEST_SUITE_BEGIN("runtime");

TEST_CASE_FIXTURE(Recording, "a recorded op has every scalar of the one that was created") {
  const std::vector<std::string> entries{
      R"({"name": "a", "op": "rms_norm", "dtype": "f32", "shape": [-1, 8], "inputs": ["weight", "residual"], "eps": 0.1,
          "weight_offset": 1, "residual_alpha": 0.3, "epilogue": {"expression": "v * s", "scalars": {"s": 1e-30}}})",
      R"({"name": "b", "op": "activation", "dtype": "f32", "shape": [-1, 8], "activation": "silu", "gated": true,
          "gate_limit": 7, "up_offset": 1,
          "quant": {"dtype": "int8", "mode": "static", "multiplier": 3, "min": -5, "max": 9}})"};
  const ScopedEnv recording("FUSEJIT_RECORD", path);
  for (const std::string& entry : entries) {
    detail::Json recorded = to_entry(op(Runtime().create_from_json(entry).name()));
    recorded.erase("outputs");
    CHECK(recorded == detail::Json::parse(entry));
  }
}

TEST_CASE_FIXTURE(Recording, "each name is recorded, and one that is taken brings a warning") {
  for (const char* name : {"layer.2", "layer", "", "other", "layer"}) add(norm_named(name));
  add(norm_named("other", 1e-6));  // the default
  CHECK(names() == Names{"layer.2", "layer", "other"});
  CHECK(warnings.empty());

  for (int repeat = 0; repeat < 2; ++repeat) add(norm_named("other", 0.5));
  CHECK(op("other.2").eps == 0.5);
  REQUIRE(warnings.size() == 1);
  check_says(warnings[0], {R"(a different op "other")", R"(recorded as "other.2")"});

  const std::string before = read_file(path);
  detail::Recorder later_run(path, monitor);
  add_with(later_run, norm_named("other", 0.5));
  CHECK(read_file(path) == before);
  CHECK(warnings.size() == 2);
}

TEST_CASE_FIXTURE(Recording, "a call whose scalar keeps changing is recorded once, with one warning") {
  for (int i = 1; i <= 100; ++i) recorder.add_call(norm_named("n", i), {90});
  CHECK(names() == Names{"n"});
  CHECK(op("n").eps == 1);
  REQUIRE(warnings.size() == 1);
  check_says(warnings[0], {R"(op "n")", "different scalars"});
}

TEST_CASE_FIXTURE(Recording, "recording only ever inserts text") {
  const std::string op = one_kernel_op(7);
  for (const std::string& text : std::vector<std::string>{
           R"({"version":1,"ops":[]})",
           "// {\"ops\": [\n/* ] */ {\"ops\": [ // none yet\n], \"version\": 1 // no targets\n} // the end",
           "{\"version\": 1, \"targets\": [\"sm_80\" // A100\n], \"ops\": [\n\t" + op + " // last\n\t/* ], */\n]}",
           "\xEF\xBB\xBF{\r\n  // note\r\n  \"version\": 1,\r\n  \"ops\": [\r\n    " + op + "\r\n  ]\r\n}\r\n",
           "{\r// note\r\"version\": 1/**/, \"ops\": [" + op + "// last\r]}",
           R"({"cache": {"dir": "ops"}, "tuning": "a\"]//\\", "o\u0070s": [/**/], "targets": [], "version": 1.0})"}) {
    CAPTURE(text);
    dir.write("recorded.json", text);
    Names wanted = names();
    add(norm_named("a"));
    add(detail::KernelRequest{{.name = "b", .template_name = "k"},
                              detail::validated(KernelTemplate{.name = "k", .source = "//"})});
    add(norm_named("c"));
    wanted.insert(wanted.end(), {"a", "b", "c"});
    CHECK(names() == wanted);
    CHECK(detail::read_config(path).targets.back() == detail::Target{90});
    const std::string after = read_file(path);
    CHECK_MESSAGE(only_grew(text, after), after);
    if (text.find("\r\n") != std::string::npos)
      CHECK(std::ranges::count(after, '\r') == std::ranges::count(after, '\n'));
    if (text.find("// last") != std::string::npos) CHECK(after.find("// last") < after.find(R"("name":"a")"));
  }
  CHECK(warnings.empty());
}

TEST_CASE_FIXTURE(Recording, "recording follows what others do to the file meanwhile") {
  detail::Recorder other(path, monitor);
  add(norm_named("a"));
  add_with(other, norm_named("b"));
  add(norm_named("c"));
  add_with(other, norm_named("d"));
  add(norm_named("d"));
  CHECK(names() == Names{"a", "b", "c", "d"});
  dir.write("recorded.json", "// mine\n" + config_with(one_kernel_op(7)));
  add(norm_named("a"));
  CHECK(names() == Names{"w7", "a"});
  fs::remove(path);
  add(norm_named("a"));
  CHECK(names() == Names{"a"});
  CHECK(warnings.empty());
}

TEST_CASE_FIXTURE(Recording,
                  "recording keeps a symlink, a mode and an owner, and never writes while another process may") {
  fs::create_symlink("real.json", path);
  add(norm_named("a"));
  const std::string real = dir / "real.json";
  const uid_t owner = ::geteuid() == 0 ? 54321 : ::geteuid();
  REQUIRE(::chown(real.c_str(), owner, static_cast<gid_t>(-1)) == 0);
  fs::permissions(real, fs::perms{0640});
  add(norm_named("b"));
  struct stat status{};
  REQUIRE(::stat(real.c_str(), &status) == 0);
  CHECK((fs::is_symlink(path) && (status.st_mode & ALLPERMS) == 0640 && status.st_uid == owner));
  {
    const cache::FileLock hung(real + ".lock", {});
    add(norm_named("c"));
    check_says(warnings.at(0), {"another process holds", "real.json.lock"});
    CHECK(names() == Names{"a", "b"});
  }
  dir.write("real.json.lock", "");  // as a holder that was killed leaves it
  add(norm_named("c"));
  CHECK(names() == Names{"a", "b", "c"});
  fs::create_symlink("circle", dir / "circle");
  CHECK_THROWS_AS(cache::link_target(dir / "circle"), std::system_error);
}

TEST_CASE_FIXTURE(Recording, "a read-only record is left as it is, and takes the op once it can be written") {
  const uid_t user = ::geteuid();
  fs::permissions(dir.path(), fs::perms::all);
  REQUIRE(::seteuid(user == 0 ? 54321 : user) == 0);  // root may write to anything
  add(norm_named("a"));
  fs::permissions(path, fs::perms{0444});
  add(norm_named("b"));
  CHECK(names() == Names{"a"});
  fs::permissions(path, fs::perms{0644});
  add(norm_named("b"));
  REQUIRE(::seteuid(user) == 0);
  CHECK(names() == Names{"a", "b"});
  check_says(warnings.at(0), {"not being recorded", "Permission denied"});
}

TEST_CASE_FIXTURE(Recording, "two recorders that take turns do not parse a long record again") {
  std::string ops = one_kernel_op(10001);
  for (int i = 1; i < 3000; ++i) ops += "," + one_kernel_op(10001 + 2 * i);
  dir.write("recorded.json", config_with(ops));
  detail::Recorder other(path, monitor);
  const std::clock_t start = std::clock();
  for (int i = 0; i < 200; ++i) add_with(i % 2 == 0 ? recorder : other, norm_named("", {}, 1 + i));
  const std::clock_t recorded = std::clock();
  CHECK(names().size() == 3200);
  CHECK(recorded - start < 100 * (std::clock() - recorded));
}

TEST_SUITE_END();

}  // namespace fusejit::tests
