// Launches against the fake driver, whose kernels do nothing, so addresses need no memory behind them.
#include <thread>

#include "runtime/api/state.hpp"
#include "runtime/planning/plan.hpp"
#include "tests/fakes/fake_cuda.hpp"
#include "tests/kernels/harness.hpp"
#include "tests/support/messages.hpp"

namespace fusejit::tests {
namespace {

using fake_cuda::last_launch;
using fake_cuda::launch_count;

char* address(int slot, std::int64_t bytes = 0) {
  return reinterpret_cast<char*>((std::int64_t{slot + 1} << 40) + bytes);  // NOLINT(performance-no-int-to-ptr)
}

struct Launches {
  Op op;
  LaunchArgs good;

  template <class Change>
  void refused(const Change& change, std::initializer_list<std::string> parts) const {
    LaunchArgs args = good;
    change(args);
    op.launch(good);  // a layout that the op remembers must excuse nothing
    const int before = launch_count();
    check_throws<ArgumentError>([&] { op.launch(args); }, parts);
    CHECK(launch_count() == before);
  }

  template <class Change>
  void accepted(const Change& change) const {
    LaunchArgs args = good;
    change(args);
    const int before = launch_count();
    op.launch(args);
    CHECK(launch_count() == before + 1);
  }
};

struct Norm : Launches {
  Runtime runtime;

  Norm()
      : Launches{Runtime().create(RmsNorm{.name = "norm",
                                          .dtype = DType::bf16,
                                          .shape = {-1, -1, 128},
                                          .weight = true,
                                          .residual = true,
                                          .residual_out = true}),
                 {.x = {address(0), DType::bf16, {3, 2, 128}},
                  .weight = {address(1), DType::bf16, {128}},
                  .residual = {address(2), DType::bf16, {3, 2, 128}},
                  .y = {address(3), DType::bf16, {3, 2, 128}},
                  .residual_out = {address(4), DType::bf16, {3, 2, 128}}}} {}
};

// The three inputs are slices of one projection, and the two caches halves of one buffer.
struct Heads : Launches {
  Heads()
      : Launches{Runtime().create(Qkv{.dtype = DType::bf16,
                                      .shape = {-1, 4, 64},
                                      .cos = true,
                                      .sin = true,
                                      .positions = true,
                                      .slots = true,
                                      .k_cache = true,
                                      .v_cache = true,
                                      .rope = Rope{},
                                      .kv_heads = 2}),
                 {.x = {address(0), DType::bf16, {5, 4, 64}, {512, 64, 1}},
                  .y = {address(0), DType::bf16, {5, 4, 64}, {512, 64, 1}},
                  .k = {address(0, 512), DType::bf16, {5, 2, 64}, {512, 64, 1}},
                  .v = {address(0, 768), DType::bf16, {5, 2, 64}, {512, 64, 1}},
                  .cos = {address(1), DType::bf16, {100, 32}, {64, 1}},
                  .sin = {address(1, 64), DType::bf16, {100, 32}, {64, 1}},
                  .positions = {address(2), DType::int64, {5}},
                  .slots = {address(3), DType::int32, {5}},
                  .k_cache = {address(4), DType::bf16, {9, 16, 2, 64}, {4096, 128, 64, 1}},
                  .v_cache = {address(4, 4096), DType::bf16, {9, 16, 2, 64}, {4096, 128, 64, 1}}}} {}
};

}  // namespace

TEST_SUITE_BEGIN("runtime");

TEST_CASE_FIXTURE(Norm, "a tensor that does not fit is refused by name") {
  refused([](LaunchArgs& a) { a.weight.dtype = DType::f32; }, {"op \"norm\": weight is f32", "bf16"});
  refused([](LaunchArgs& a) { a.weight = {}; }, {"weight is missing"});
  refused([](LaunchArgs& a) { a.bias = a.weight; }, {"bias was given"});
  refused([](LaunchArgs& a) { a.weight.shape = {64}; }, {"weight has shape [64]", "[128]"});
  refused([](LaunchArgs& a) { a.x.shape = {3, 2, 64}; }, {"x has shape [3, 2, 64]", "[-1, -1, 128]"});
  refused([](LaunchArgs& a) { a.x.shape = {-1, 2, 128}; }, {"x has shape"});
  refused([](LaunchArgs& a) { a.x.shape = {std::int64_t{1} << 40, std::int64_t{1} << 40, 128}; }, {"2^48"});
  refused([](LaunchArgs& a) { a.residual.shape = {2, 3, 128}; }, {"residual has shape [2, 3, 128]", "[3, 2, 128]"});
  refused([](LaunchArgs& a) { a.y.data = nullptr; }, {"y is a null pointer"});
  refused([](LaunchArgs& a) { a.y.data = address(3, 1); }, {"y is at", "2-byte"});
}

TEST_CASE_FIXTURE(Norm, "every tensor of the table that the op lacks is refused by name") {
  for (const detail::Role role : detail::values_of<detail::Role>()) {
    if (detail::kTensorMembers<LaunchArgs>[index_of(role)] == nullptr ||
        detail::tensor_of(good, role).data != nullptr) {
      continue;
    }
    refused([&](LaunchArgs& a) { detail::tensor_of(a, role) = a.weight; },
            {std::string(detail::name_of(role)) + " was given"});
  }
}

TEST_CASE_FIXTURE(Norm, "strides are taken on leading axes only") {
  accepted([](LaunchArgs& a) { a.x.strides = {768, 128, 1}; });
  accepted([](LaunchArgs& a) { a.y.strides = {128, 384, 1}; });
  accepted([](LaunchArgs& a) { a.residual.strides = {0, 0, 1}; });
  refused([](LaunchArgs& a) { a.x.strides = {512, 256, 2}; }, {"x has shape", "contiguous from axis 2"});
  refused([](LaunchArgs& a) { a.x.strides = {-256, 128, 1}; }, {"x has strides", "negative"});
  refused([](LaunchArgs& a) { a.x.strides = {1}; }, {"x has 1 strides"});
  refused([](LaunchArgs& a) { a.weight.strides = {2}; }, {"weight", "contiguous"});
  refused([](LaunchArgs& a) { a.y.strides = {256, 127, 1}; }, {"y has shape", "overlap"});

  const Op add = runtime.create(Add{.shape = {2, 2, 2, 2, 8}});
  LaunchArgs args{.x = {address(0), DType::f32, {2, 2, 2, 2, 8}, {200, 100, 30, 9, 1}},
                  .y = {address(1), DType::f32, {2, 2, 2, 2, 8}}};
  CHECK_NOTHROW(add.launch(args));
  args.x.strides[0] = 201;
  check_throws<ArgumentError>([&] { add.launch(args); }, {"more than 3 runs"});
}

TEST_CASE("pointwise refuses a table with too long an axis") {
  Runtime runtime;
  const Op op = runtime.create(
      Pointwise{.dtype = DType::int64, .shape = {-1}, .expression = "at(in1, 0, x)", .operand_dtypes = {DType::f32}});
  LaunchArgs args{.x = {address(0), DType::int64, {4}}, .y = {address(1), DType::f32, {4}}};
  args.in1 = {address(2), DType::f32, {(std::int64_t{1} << 31) - 1, 1}};
  CHECK_NOTHROW(op.launch(args));
  args.in1.shape[0] = (std::int64_t{1} << 32) + 1;
  check_throws<ArgumentError>([&] { op.launch(args); }, {"in1 has shape", "2^31"});
}

TEST_CASE_FIXTURE(Heads, "qkv takes slices and interleaved caches as they are, in its aligned kernel") {
  accepted([](LaunchArgs& a) { a.positions.shape = {5, 1}; });
  accepted([](LaunchArgs& a) { a.positions.shape = {1}; });
  accepted([](LaunchArgs& a) { a.k_cache.strides = a.v_cache.strides = {4096, 64, 1024, 1}; });
  const auto variant = [&] {
    const detail::BoundOp& bound = detail::bound_of(op);
    return plan_of(bound.spec, bound.target).kernels[bound.bind(detail::operands_of(good)).geometry.kernel].variant;
  };
  CHECK(variant() == "few rows");
  good.cos.strides = {128, 2};
  CHECK(variant() == "any alignment");
  const std::vector<NamedTensor> outputs = op.outputs(good.x.shape);
  CHECK((outputs.size() == 1 && outputs[0].name == "y"));
}

TEST_CASE_FIXTURE(Heads, "a table, an index or a cache that does not fit is refused by name") {
  refused([](LaunchArgs& a) { a.v = {}; }, {"v is missing"});
  refused([](LaunchArgs& a) { a.k.shape = {5, 4, 64}; }, {"k has shape", "[5, 2, 64]"});
  refused([](LaunchArgs& a) { a.cos.shape = {100, 64}; }, {"cos has shape", "[-1, 32]"});
  refused([](LaunchArgs& a) { a.cos = {address(1), DType::bf16, {-1, 32}}; }, {"cos has shape"});
  refused([](LaunchArgs& a) { a.sin.shape = {99, 32}; }, {"sin has shape", "as cos is"});
  refused([](LaunchArgs& a) { a.positions.dtype = DType::f32; }, {"positions is f32", "int32 or int64"});
  refused([](LaunchArgs& a) { a.positions.shape = {5, 4}; }, {"positions has shape"});
  refused([](LaunchArgs& a) { a.slots.shape = {1}; }, {"slots has shape [1]", "[5]"});
  refused([](LaunchArgs& a) { a.v_cache.shape = {8, 16, 2, 64}; }, {"v_cache has shape", "as k_cache is"});
  refused([](LaunchArgs& a) { a.k_cache.shape = {1 << 27, 16, 2, 64}; }, {"k_cache has shape", "2^31"});
  refused([](LaunchArgs& a) { a.k_cache.strides = {4096, 1, 1024, 16}; }, {"k_cache", "contiguous from axis 3"});
  refused([](LaunchArgs& a) { a.k_cache.strides = {4096, 64, 64, 1}; }, {"k_cache", "overlap"});
  refused([](LaunchArgs& a) { a.v_cache = a.k_cache; }, {"k_cache overlaps v_cache"});
  refused([](LaunchArgs& a) { a.eps = 1e-5; }, {"eps was given"});
  refused([](LaunchArgs& a) { a.gate_limit = 7; }, {"gate_limit was given"});
}

TEST_CASE_FIXTURE(Norm, "an output may replace its input, and overlap nothing else") {
  accepted([](LaunchArgs& a) { a.y = a.x; });
  accepted([](LaunchArgs& a) { a.residual_out = a.residual; });
  accepted([](LaunchArgs& a) { a.residual = a.x; });
  const auto slice_of_qkv = [](std::int64_t first) {
    return Tensor{address(0, first * 2), DType::bf16, {3, 2, 128}, {768, 128, 1}};
  };
  good.x = slice_of_qkv(0);
  accepted([&](LaunchArgs& a) { a.y = slice_of_qkv(256); });
  refused([&](LaunchArgs& a) { a.y = slice_of_qkv(255); }, {"y overlaps x"});
  refused([&](LaunchArgs& a) { a.y = slice_of_qkv(513); }, {"y overlaps x"});
  refused([](LaunchArgs& a) { a.y.data = a.x.data; }, {"y overlaps x", "strides"});
  refused([](LaunchArgs& a) { a.y = a.residual; }, {"y overlaps residual"});
  refused([](LaunchArgs& a) { a.residual_out = a.y; }, {"overlaps"});
  refused([](LaunchArgs& a) { a.weight.data = address(3, 512); }, {"y overlaps weight"});
}

TEST_CASE_FIXTURE(Norm, "scalars are checked") {
  refused([](LaunchArgs& a) { a.eps = -1; }, {"eps is -1"});
  refused([](LaunchArgs& a) { a.multiplier = 2; }, {"multiplier", "does not apply"});
  const NamedScalar cap{"cap", 1};
  refused([&](LaunchArgs& a) { a.scalars = {&cap, 1}; }, {"no epilogue"});
}

TEST_CASE_FIXTURE(Norm, "no rows launch nothing, and may have null pointers") {
  for (Tensor* tensor : {&good.x, &good.residual, &good.y, &good.residual_out}) {
    *tensor = {nullptr, DType::bf16, {0, 2, 128}};
  }
  const int before = launch_count();
  op.launch(good);
  CHECK(launch_count() == before);
}

TEST_CASE_FIXTURE(Norm, "any number of rows runs without a compile, on the caller's stream") {
  const auto stream = tools::make_stream();
  const Counters before = runtime.counters();
  for (std::int64_t rows = 1; rows <= 5000; ++rows) {
    for (Tensor* tensor : {&good.x, &good.residual, &good.y, &good.residual_out}) tensor->shape[0] = rows;
    op.launch(good, stream.get());
  }
  CHECK(last_launch().stream == stream.get());
  CHECK(runtime.counters().compiles + runtime.counters().disk_hits + runtime.counters().memory_hits ==
        before.compiles + before.disk_hits + before.memory_hits);
}

TEST_CASE_FIXTURE(Norm, "dependent launch is on where the GPU has it, unless it is turned off") {
  op.launch(good);
  CHECK(last_launch().dependent);
  runtime.create(Add{.dtype = DType::bf16, .shape = {3, 2, 128}, .pdl = false}).launch({.x = good.x, .y = good.y});
  CHECK_FALSE(last_launch().dependent);
  const detail::ContextScope older_gpu(primary_context(1));
  op.prepared_for(primary_context(1)).launch(good);
  CHECK_FALSE(last_launch().dependent);
}

TEST_CASE_FIXTURE(Norm, "an op runs in its own context, and leaves the caller's as it was") {
  const auto current = [] {
    CUcontext context = nullptr;
    detail::driver().CtxGetCurrent(&context);
    return context;
  };
  std::thread([&] {
    op.launch(good);
    CHECK(last_launch().context == primary_context(0));
    CHECK(current() == nullptr);
  }).join();

  const auto own_stream = tools::make_stream();
  const detail::ContextScope other(primary_context(1));
  const auto other_stream = tools::make_stream();
  op.launch(good, own_stream.get());
  CHECK(last_launch().context == primary_context(0));
  check_throws<ArgumentError>([&] { op.launch(good); }, {"prepared_for"});
  check_throws<ArgumentError>([&] { op.launch(good, other_stream.get()); }, {"prepared_for"});
  CHECK(current() == primary_context(1));
}

TEST_CASE("too little scratch memory, and a residual of another shape, are refused") {
  const Op op = Runtime().create(GroupNorm{
      .shape = {-1, 8, -1}, .groups = 2, .residual = true, .residual_broadcast = ResidualBroadcast::sample_channel});
  const Dims shape{3, 8, 1 << 20};
  const std::size_t needed = op.scratch_bytes(shape);
  REQUIRE(needed > 0);
  CHECK(op.scratch_bytes({3, 8, 16}) == 0);
  LaunchArgs args{.x = {address(0), DType::f32, shape},
                  .residual = {address(1), DType::f32, {3, 8}},
                  .y = {address(2), DType::f32, shape}};
  const tools::DeviceBuffer scratch(needed + 1);
  const auto launch = [&] { op.launch(args); };
  check_throws<ArgumentError>(launch, {"scratch has 0 bytes", std::to_string(needed)});
  args.scratch = {scratch.data(), needed - 1};
  check_throws<ArgumentError>(launch, {"scratch has", std::to_string(needed)});
  args.scratch = {address(2, 64), needed};
  check_throws<ArgumentError>(launch, {"scratch overlaps y"});
  args.scratch = {scratch.data() + 1, needed};
  launch();
  CHECK((last_launch().cooperative && last_launch().dependent));
  args.residual.shape = {8};
  check_throws<ArgumentError>(launch, {"residual has shape [8]", "[3, 8]"});
}

TEST_CASE("column-major scales must say so in their strides") {
  const Op op = make_op(named_spec("rms.group"));
  LaunchArgs args{.x = {address(0), DType::bf16, {5, 384}},
                  .y = {address(1), DType::fp8_e4m3, {5, 384}},
                  .scale = {address(2), DType::f32, {5, 3}}};
  check_throws<ArgumentError>([&] { op.launch(args); }, {"scale", "strides [1, 8]"});
}

TEST_CASE("swizzled scales may read as batches only where each batch is whole tiles") {
  const auto launch = [](const Dims& rows, const Dims& scale_shape) {
    Dims x_shape = rows;
    x_shape.push_back(128);
    const Quant quant{.dtype = DType::fp8_e4m3, .mode = QuantMode::mx, .scale_layout = ScaleLayout::swizzled};
    const Op op = Runtime().create(Add{.dtype = DType::bf16, .shape = x_shape, .quant = quant});
    const int before = launch_count();
    op.launch({.x = {address(0), DType::bf16, x_shape},
               .y = {address(1), DType::fp8_e4m3, x_shape},
               .scale = {address(2), DType::fp8_e8m0, scale_shape}});
    return launch_count() - before;
  };
  check_throws<ArgumentError>([&] { launch({2, 100}, {2, 128, 4}); },
                              {"scale has shape [2, 128, 4]", "2 batches", "[1024]", "100 rows"});
  using Shapes = std::pair<Dims, Dims>;
  for (const Shapes& misleading : {Shapes{{2, 100}, {2, 512}},
                                   {{2, 100}, {2, 1, 1, 32, 4, 4}},
                                   {{2, 64}, {2, 64, 4}},
                                   {{2, 3, 120}, {6, 128, 4}},
                                   {{2, 3, 120}, {2, 3, 128, 4}},
                                   {{2, 4, 25}, {2, 128, 4}},
                                   {{2, 2, 64}, {2, 2, 64, 4}}}) {
    check_throws<ArgumentError>([&] { launch(misleading.first, misleading.second); }, {"reads as a matrix for each"});
  }
  for (const auto& [rows, scale_shape] : {Shapes{{2, 100}, {1024}},
                                          {{2, 100}, {256, 4}},
                                          {{2, 100}, {64, 16}},
                                          {{2, 128}, {2, 128, 4}},
                                          {{2, 2, 64}, {2, 128, 4}},
                                          {{1, 100}, {1, 128, 4}},
                                          {{200}, {2, 1, 32, 4, 4}},
                                          {{128, 1}, {128, 4}},
                                          {{32, 1}, {32, 16}}}) {
    CHECK(launch(rows, scale_shape) == 1);
  }
}

TEST_SUITE_END();

}  // namespace fusejit::tests
