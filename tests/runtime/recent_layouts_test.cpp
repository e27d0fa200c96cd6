// What an op remembers of its launches must not show in a later one.
#include <bit>
#include <fusejit/ops/qkv/arguments.cuh>
#include <tuple>

#include "runtime/api/state.hpp"
#include "runtime/spec/entry_json.hpp"
#include "tests/kernels/harness.hpp"

namespace fusejit::tests {
namespace {

using detail::LayoutSlots;

// No memory lies behind it.
char* nowhere(int slot, std::int64_t bytes = 0) { return std::bit_cast<char*>((std::int64_t{slot + 1} << 40) + bytes); }

detail::Binding binding_of(const Op& op, const LaunchArgs& args) {
  return detail::bound_of(op).bind(detail::operands_of(args));
}

}  // namespace

TEST_SUITE_BEGIN("runtime");

TEST_CASE("a launch is bound alike whatever launches came before it") {
  const Runtime runtime;
  const GroupNorm spec{.shape = {-1, 8, -1}, .groups = 2};
  const Op used = runtime.create(spec);
  const auto bound = [](const Op& op, const LaunchArgs& args) {
    detail::Binding binding = binding_of(op, args);
    const detail::Geometry& geometry = binding.geometry;
    const auto& arguments = binding.as<kernels::Arguments>();
    return std::tuple(geometry.kernel, geometry.blocks, geometry.threads, geometry.shared_bytes, arguments.columns,
                      arguments.team.units, arguments.scalars.f32.eps,
                      std::bit_cast<std::uintptr_t>(binding.as<kernels::Matrix>(0).begin));
  };
  // More shapes than an op remembers, in pairs of the same size.
  for (std::int64_t size = 1; size <= 12; ++size) {
    for (int round = 0; round < 3; ++round) {
      for (const Dims& shape : {Dims{2, 8, 64 * size}, Dims{4, 8, 32 * size}}) {
        LaunchArgs args{.x = {nowhere(round), DType::f32, shape}, .y = {nowhere(4), DType::f32, shape}};
        if (round == 0) args.eps = 0.5;
        CHECK(bound(used, args) == bound(runtime.create(spec), args));
        args.x.data = nowhere(round, 4);
        CHECK(bound(used, args) == bound(runtime.create(spec), args));
      }
    }
  }
}

TEST_CASE("launches of qkv that differ in one address, stride, table or index type each get their own") {
  const Op op = make_op(parse_op(R"({"op": "qkv", "dtype": "f16", "shape": [-1, 4, 64], "kv_heads": 2,
      "inputs": ["cos", "sin", "positions", "slots"], "outputs": ["k_cache"], "rope": {"style": "half"}})"));
  for (int round = 0; round < 2; ++round) {
    for (unsigned change = 0; change < 16; ++change) {
      const std::int64_t token_stride = (change & 1) != 0 ? 512 : 256;
      const std::int64_t positions = (change & 2) != 0 ? 100 : 50;
      const DType slot_type = (change & 4) != 0 ? DType::int64 : DType::int32;
      char* const cache = nowhere((change & 8) != 0 ? 7 : 8 + round);
      const LaunchArgs args{.x = {nowhere(0), DType::f16, {3, 4, 64}, {token_stride, 64, 1}},
                            .y = {nowhere(1), DType::f16, {3, 4, 64}},
                            .k = {nowhere(2), DType::f16, {3, 2, 64}},
                            .cos = {nowhere(3), DType::f16, {positions, 32}},
                            .sin = {nowhere(4), DType::f16, {positions, 32}},
                            .positions = {nowhere(5), DType::int32, {3}},
                            .slots = {nowhere(6), slot_type, {3}},
                            .k_cache = {cache, DType::f16, {5, 16, 2, 64}}};
      const auto arguments = binding_of(op, args).as<kernels::HeadArguments>();
      CHECK(arguments.sources.items[kernels::kQueries].tokens.byte_strides.items[0] == 2 * token_stride);
      CHECK(arguments.angles.positions == positions);
      CHECK(arguments.wide_slots == (slot_type == DType::int64));
      CHECK(static_cast<void*>(arguments.caches.items[0].begin) == cache);
    }
  }
}

TEST_CASE("the oldest layout makes way for a new one, unless it is in use") {
  LayoutSlots slots({Role::x}, 2);
  detail::Spans spans{};
  const auto with_rows = [](std::int64_t rows) { return LaunchArgs{.x = {nowhere(0), DType::f32, {rows, 8}}}; };
  const auto keep = [&](std::int64_t rows) {
    spans.of_role[0] = {1, 2};
    const int slot = slots.replace(detail::operands_of(with_rows(rows)), spans);
    if (slot != LayoutSlots::kNone) slots.publish(slot);
  };
  const auto has = [&](std::int64_t rows) {
    const int slot = slots.find(detail::operands_of(with_rows(rows)), {}, spans);
    if (slot != LayoutSlots::kNone) slots.release(slot);
    return slot != LayoutSlots::kNone;
  };
  for (const int rows : {1, 2, 3}) keep(rows);
  CHECK((!has(1) && has(2) && has(3)));

  REQUIRE(slots.find(detail::operands_of(with_rows(2)), {}, spans) != LayoutSlots::kNone);
  keep(4);
  CHECK((has(2) && !has(4)));

  const int unfinished = slots.replace(detail::operands_of(with_rows(5)), spans);
  CHECK_FALSE(has(5));
  slots.publish(unfinished);
  CHECK(has(5));
}

TEST_SUITE_END();

}  // namespace fusejit::tests
