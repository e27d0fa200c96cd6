#include "runtime/planning/render.hpp"
#include "runtime/spec/entry_json.hpp"
#include "tests/fakes/fake_cuda.hpp"
#include "tests/kernels/harness.hpp"
#include "tests/support/messages.hpp"
#include "tools/tuner/search.hpp"

namespace fusejit::tests {
namespace {

using namespace detail;

// A released format: this text must stay readable.
constexpr const char* kVersion1 = R"({"version": 1, "tuned": [{"target": "sm_90", "choice": {"row_threads": 96},
  "op": {"op": "rms_norm", "dtype": "f16", "shape": [-1, 1001]}}]})";

struct TunedSite {
  TempDir dir;
  ScopedEnv cache_dir{"FUSEJIT_CACHE_DIR", dir / "cache"};
  std::string tuning = dir.write("t.json", kVersion1);
  std::string config =
      dir.write("d.json", config_with(one_kernel_op(), R"("targets": ["sm_90"], "tuning": "t.json",)"));
};

unsigned threads_of(const Op& op, const Dims& shape) {
  const tools::DeviceTensor x(DType::f16, shape);
  op.launch({.x = x.view(), .y = x.view()});
  return fake_cuda::last_launch().threads;
}

}  // namespace

TEST_SUITE_BEGIN("tools");

TEST_CASE_FIXTURE(TunedSite, "prewarm, explain and the runtime honour a tuning file") {
  check_command({"prewarm", config}, 0, {"1 compiled"});
  check_command({"explain", config}, 0, {"96 threads a row", "tuned", "cache: hit"});
  CHECK(threads_of(Runtime({.on_miss = OnMiss::fail}).load(config).op("w1001"), {5, 1001}) == 96);

  const Runtime runtime({.tuning = tuning});
  const RmsNorm other_batch{.name = "other", .dtype = DType::f16, .shape = {2, 3, 7, 143}, .begin_axis = 2, .eps = 0.5};
  CHECK(threads_of(runtime.create(other_batch), other_batch.shape) == 96);
  CHECK(threads_of(runtime.create(other_batch).prepared_for(primary_context(0)), other_batch.shape) == 96);
  CHECK(threads_of(runtime.create(RmsNorm{.dtype = DType::f16, .shape = {1001}, .launch = {.block_size = 64}}),
                   {1001}) == 64);
  CHECK(Tuning::read(tuning).choice_for(parse_op(one_kernel_op()), Target{80}) == Choice{});
}

TEST_CASE_FIXTURE(TunedSite, "a bad tuning file is refused by name") {
  const auto with = [&](std::string_view from, std::string_view to) {
    std::string text = kVersion1;
    dir.write("t.json", text.replace(text.find(from), from.size(), to));
    return std::vector<std::string>{"prewarm", config};
  };
  check_command(with("1,", "2,"), 2, {"t.json", "reads version 1"});
  check_command(with("96", "48"), 2, {"t.json", "tuned[0]", "row_threads"});
  check_command(with("row_threads", "pack_size"), 2, {"pack_size", "power of two"});
  check_command(with("row_threads", "row_thread"), 2, {"did you mean"});
  std::filesystem::remove(tuning);
  check_command({"prewarm", config}, 2, {"tuning", "t.json"});
}

TEST_CASE("input_bias_dtype is in a tuning key only where it changes the kernels") {
  const auto key_with = [](const std::string& more) {
    return tuning_key(parse_op(R"({"op": "add", "dtype": "f16", "shape": [-1, 64])" + more + "}"));
  };
  const std::string biased = R"(, "inputs": ["input_bias"])";
  CHECK(key_with(R"(, "input_bias_dtype": "f32")") == key_with(""));
  CHECK(key_with(biased + R"(, "input_bias_dtype": "f16")") == key_with(biased));
  CHECK(key_with(biased + R"(, "input_bias_dtype": "f32")") != key_with(biased));
}

TEST_CASE("every candidate survives a tuning file, and finds its op again") {
  const TempDir dir;
  std::vector<OpSpec> specs = random_specs(60);
  specs.insert(specs.end(), named_specs().begin(), named_specs().end());
  for (OpSpec& spec : specs) {
    spec.launch = {};
    const std::vector<Choice> candidates = tools::candidates_for(spec, Target{90});
    CHECK(candidates.at(0) == Choice{});
    // The key says all that the kernels depend on.
    CHECK(render_all(parse_op(tuning_key(spec)), Target{90}).at(0).source == render_all(spec, Target{90}).at(0).source);
    for (const Choice& choice : candidates) {
      Tuning tuning;
      tuning.set(spec, Target{90}, choice);
      CHECK(Tuning::read(dir.write("t.json", tuning.text())).choice_for(spec, Target{90}) == choice);
    }
  }
}

TEST_CASE_FIXTURE(TunedSite, "tune discards a fast candidate that is wrong, and keeps other ops' choices") {
  dir.write("d.json",
            config_with(R"({"name": "copy", "op": "add", "dtype": "f32", "shape": [8]})", R"("tuning": "t.json",)"));
  // No kernel writes anything, and the planner's block of 128 is the slow one.
  fake_cuda::set_launch_cost([](const fake_cuda::Launch& launch) { return launch.threads == 128 ? 100.0 : 1.0; });
  const Outcome outcome = command({"tune", config});
  fake_cuda::set_launch_cost({});
  CHECK(outcome.status == 0);
  check_says(outcome.out, {"the planner's", "t.json"});
  CHECK(outcome.out.find(" 0    1.000") == std::string::npos);
  CHECK(Tuning::read(tuning).text() == Tuning::read(dir.write("old.json", kVersion1)).text());
  CHECK_FALSE(std::filesystem::exists(dir / "cache"));
  check_command({"tune", config, "--output", config}, 2, {"d.json", "unknown key"});
}

TEST_CASE_FIXTURE(TunedSite, "tune keeps comments, and what another process adds during the search") {
  const std::string text = "\xEF\xBB\xBF// by hand\r\n{\"version\": 1, \"tuned\": [ /* none */ ]}\r\n";
  const std::string real = dir.write("real.json", text);
  std::filesystem::remove(tuning);
  std::filesystem::create_symlink("real.json", tuning);
  const OpSpec copy = parse_op(R"({"name": "copy", "op": "add", "dtype": "f32", "shape": [8]})");
  dir.write("d.json", config_with(to_entry(copy).dump(), R"("tuning": "t.json",)"));
  CHECK(command({"tune", config}).status == 0);
  CHECK(read_file(real) == text);

  // The planner wins the search, so tune has a choice to take back.
  store_choice(tuning, copy, Target{90}, {.block_size = 64});
  const OpSpec theirs = parse_op(one_kernel_op());
  bool added = false;
  fake_cuda::set_launch_cost([&](const fake_cuda::Launch&) {
    if (!std::exchange(added, true)) store_choice(tuning, theirs, Target{80}, {.row_threads = 96});
    return 1.0;
  });
  CHECK(command({"tune", config}).status == 0);
  fake_cuda::set_launch_cost({});
  CHECK(Tuning::read(tuning).choice_for(theirs, Target{80}) == Choice{.row_threads = 96});
  CHECK(Tuning::read(tuning).choice_for(copy, Target{90}) == Choice{});
  check_says(read_file(real), {"\xEF\xBB\xBF// by hand\r\n", "/* none */\r\n"});
}

TEST_CASE_FIXTURE(TunedSite, "a new choice takes the old one's place, and leaves its comments") {
  const std::string before = R"({"version": 1, "tuned": [{"target": "SM_90", /* why */ "choice": )";
  const std::string after = R"(, "op": {"op": "rms_norm", "dtype": "f16", "shape": [4, 1001], "eps": 1}}]})";
  dir.write("t.json", before + "{/* measured */ \"row_threads\": 96 // twice\n}" + after);
  store_choice(tuning, parse_op(one_kernel_op()), Target{90}, {.block_size = 64});
  CHECK(read_file(tuning) == before + "/* measured */ // twice\n{\"block_size\":64}" + after);
}

TEST_SUITE_END();

}  // namespace fusejit::tests
