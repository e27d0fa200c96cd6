#include <set>

#include "runtime/ops/rows/fit.hpp"
#include "runtime/ops/rows/plan.hpp"
#include "runtime/planning/render.hpp"
#include "tests/kernels/harness.hpp"
#include "tests/support/cards.hpp"
#include "tests/support/messages.hpp"

namespace fusejit::tests {
namespace {

using namespace detail;
using namespace detail::rows;

std::vector<std::string> keys_of(const std::string& members, Target target = {90}) {
  std::vector<std::string> keys;
  for (const Program& program : render_all(parse_op(R"({"dtype": "bf16", )" + members + "}"), target)) {
    keys.push_back(Key(program).whole);
  }
  return keys;
}

}  // namespace

TEST_SUITE_BEGIN("runtime");

TEST_CASE("names, scalars and the sizes of leading and spatial axes never reach a kernel") {
  const std::string norm = R"("op": "rms_norm", "inputs": ["weight", "residual"], )";
  const auto dynamic = keys_of(norm + R"("shape": [-1, 4096])");
  CHECK(keys_of(norm + R"("shape": [16, 4096], "name": "\"; #error")") == dynamic);
  CHECK(keys_of(norm + R"("shape": [-1, -1, 4096], "eps": 1, "residual_alpha": 2, "weight_offset": 1)") == dynamic);
  const std::string group = R"("op": "group_norm", "groups": 32, )";
  CHECK(keys_of(group + R"("shape": [-1, 320, -1, -1])") == keys_of(group + R"("shape": [2, 320, 7, 9])"));
  CHECK(keys_of(group + R"("layout": "NHWC", "shape": [-1, -1, -1, 320])") ==
        keys_of(group + R"("layout": "NLC", "shape": [2, 63, 320])"));
  CHECK(keys_of(R"("op": "add", "shape": [-1, -1])") == keys_of(R"("op": "add", "shape": [3, 1001])"));
}

TEST_CASE("the key changes with the target, the source, a header and an option") {
  const Program base = render_all(named_spec("gelu"), Target{90}).at(0);
  std::vector<Program> programs(5, base);
  programs[1].target = {89};
  programs[2].source += " ";
  programs[3].headers.back().contents = std::make_shared<SourceText>(programs[3].headers.back().contents->text + " ");
  programs[4].fuse_multiply_add = true;
  std::set<std::string> keys;
  for (const Program& program : programs) keys.insert(Key(program).whole);
  CHECK(keys.size() == programs.size());
}

TEST_CASE("pins are honoured") {
  for (const char* shape : {"[-1, 4096]", "[-1, 400000]"}) {
    const Plan plan = make_plan(
        parse_op(std::string(
                     R"({"op": "rms_norm", "dtype": "f16", "launch": {"pack_size": 4, "block_size": 192}, "shape": )") +
                 shape + "}"),
        Target{90});
    CHECK(plan.pack == 4);
    for (const KernelPlan& kernel : plan.kernels) CHECK(kernel.block == 192);
  }
}

TEST_CASE("a tuning that asks for wide_row gets it for every launch") {
  const Plan plan = make_plan(named_spec("swiglu.spread"), Target{90}, Choice{.wide_row = true});
  for (const KernelPlan& kernel : plan.kernels) CHECK(kernel.schedule == Schedule::wide_row);
}

TEST_CASE("division by multiplication is exact") {
  __extension__ using Wide = unsigned __int128;
  Dice dice(2);
  for (int round = 0; round < 20000; ++round) {
    const std::int64_t by = dice.between(1, std::int64_t{1} << dice.between(0, 48));
    const kernels::Divisor divisor = make_divisor(by);
    const std::int64_t n =
        std::max<std::int64_t>(dice.between(0, std::int64_t{1} << dice.between(1, 62)) / by * by - round % 2, 0);
    CHECK(static_cast<std::int64_t>((Wide{2} * n * divisor.magic >> 64) >> divisor.shift) == n / by);
    if (n < std::int64_t{1} << 31) {
      CHECK(static_cast<std::int64_t>((Wide{2} * n * divisor.narrow_magic >> 32) >> divisor.shift) == n / by);
    }
  }
}

TEST_CASE("one sample of 32 groups fills the GPU") {
  for (const char* members : {R"("shape": [1, 512, 128, 128])", R"("shape": [1, 128, 128, 512], "layout": "NHWC")"}) {
    const OpSpec spec = parse_op(std::string(R"({"op": "group_norm", "dtype": "f16", "groups": 32, )") + members + "}");
    const Plan plan = make_plan(spec, Target{90});
    kernels::Arguments args{};
    CHECK(make_geometry(plan, sizes_of(spec, spec.shape), true, kH100, args).blocks >= 120);
  }
}

TEST_CASE("pixels fold only in a large tensor whose samples they divide, and whatever its alignment") {
  const OpSpec spec =
      parse_op(R"({"op": "group_norm", "dtype": "f16", "groups": 10, "shape": [-1, -1, 130], "layout": "NLC"})");
  const Plan plan = make_plan(spec, Target{90});
  for (const bool aligned : {false, true}) {
    const auto folded = [&](const Dims& shape) {
      kernels::Arguments args{};
      const Geometry geometry = make_geometry(plan, sizes_of(spec, shape), aligned, kH100, args);
      const KernelPlan& kernel = plan.kernels.at(geometry.kernel);
      CHECK(kernel.aligned == aligned);
      CHECK(kernel.pack == 2 * args.team.folded_lines);
      return args.team.folded_lines;
    };
    CHECK(folded({32, 9216, 130}) == 4);
    CHECK(folded({32, 9218, 130}) == 1);
    CHECK(folded({2, 1024, 130}) == 1);
    CHECK(folded({32000, 16, 130}) == 1);
  }
}

TEST_CASE("narrow strips take lines that split sectors only in a layer norm") {
  const auto takes_strips = [](const std::string& op, int channels, int length) {
    const OpSpec spec =
        parse_op(fmt::format(R"({{"op": "{}", "dtype": "f16", "axis": 1, "shape": [-1, {}, -1]}})", op, channels));
    const Plan plan = make_plan(spec, Target{90});
    kernels::Arguments args{};
    const Geometry geometry = make_geometry(plan, sizes_of(spec, {64, channels, length}), true, kH100, args);
    return plan.kernels.at(geometry.kernel).schedule == Schedule::strips;
  };
  for (const char* op : {"l2_norm", "rms_norm", "layer_norm"}) {
    CAPTURE(std::string(op));
    CHECK(takes_strips(op, 512, 784));
    CHECK(takes_strips(op, 32, 1400));
    CHECK(takes_strips(op, 512, 1400) == (std::string(op) == "layer_norm"));
    CHECK(takes_strips(op, 1024, 784) == (std::string(op) != "l2_norm"));
  }
}

TEST_CASE("a block moves enough for an H200's memory, however small the rows or samples are") {
  constexpr int kBytesForEachStart = 5250;  // 4.2 TB/s, at 800 blocks a microsecond
  for (const char* members :
       {R"("op": "activation", "activation": "gelu", "shape": [16384, 3072])",
        R"("op": "layer_norm", "shape": [16384, 1024])", R"("op": "layer_norm", "shape": [4000000, 3])",
        R"("op": "rms_norm", "shape": [1000000, 17])", R"("op": "l2_norm", "axis": 1, "shape": [1000000, 3, 5])",
        R"("op": "l2_norm", "axis": 1, "shape": [100000, 32, 3])",
        R"("op": "group_norm", "groups": 32, "shape": [65536, 128, 2, 2])",
        R"("op": "group_norm", "groups": 32, "shape": [65536, 2, 2, 128], "layout": "NHWC")"}) {
    const OpSpec spec = parse_op(std::string(R"({"dtype": "f16", )") + members + "}");
    const Plan plan = make_plan(spec, Target{90});
    const Sizes sizes = sizes_of(spec, spec.shape);
    kernels::Arguments args{};
    const Geometry geometry = make_geometry(plan, sizes, true, kH100, args);
    CHECK_MESSAGE(4 * sizes.elements() / geometry.blocks >= kBytesForEachStart, std::string(members));
  }
}

TEST_CASE("only teams that take several units start one after another, within 20 microseconds at 1.5 GHz") {
  const OpSpec spec = parse_op(R"({"op": "group_norm", "dtype": "f16", "groups": 4, "shape": [-1, 32, 512, 512]})");
  const auto team_for = [&](std::int64_t samples) {
    kernels::Arguments args{};
    make_geometry(make_plan(spec, Target{90}), sizes_of(spec, {samples, 32, 512, 512}), true, kH100, args);
    return args.team;
  };
  CHECK(team_for(1).stagger_cycles == 0);
  const kernels::TeamArguments team = team_for(8);
  REQUIRE((team.link == kernels::Link::grid && team.units > team.teams));
  CHECK(team.stagger_cycles > 0);
  CHECK(team.stagger_cycles * team.teams < 30000);
}

TEST_SUITE_END();

}  // namespace fusejit::tests
