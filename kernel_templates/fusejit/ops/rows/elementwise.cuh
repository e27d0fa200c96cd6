// Ops without a reduction: kPacks packs a thread, a chunk apart. A row gets whole chunks of threads, of which a few may
// be idle. The width and the chunk's size come at launch. Where nothing depends on the column, a packed tensor comes as
// one long row.
#pragma once

#include <fusejit/access/ahead.cuh>
#include <fusejit/access/indices.cuh>
#include <fusejit/pipeline.cuh>

namespace fusejit::kernels {

template <class C>
FUSEJIT_DEVICE void elementwise(const Arguments& args) {
  static_assert(C::Steps::stages() == 2 && C::Steps::reductions() == 0);
  typename C::Steps::Later::First stage;
  const u32 chunks_in_block = static_cast<u32>(arch::block_threads()) >> args.lanes_log2;
  const u32 thread = arch::thread_index();
  const u64 chunk = u64{arch::block_index()} * chunks_in_block + (thread >> args.lanes_log2);
  const i64 number = divide(static_cast<i64>(chunk), args.line_chunks);
  const u32 in_row = static_cast<u32>(chunk) - static_cast<u32>(number) * static_cast<u32>(args.line_chunks.value);
  const u32 lanes = 1U << args.lanes_log2;
  const u32 in_chunk = thread & (lanes - 1);
  Row<C> row = trailing_row<C>(args, number);

  Place<C> places[C::kPacks];
#pragma unroll
  for (int k = 0; k < C::kPacks; ++k) {
    const i64 column =
        static_cast<i64>(u64{in_row} * (lanes * C::kPacks * C::kPack) + (k * lanes + in_chunk) * C::kPack);
    places[k] = {row, column, pack_count<C>(args.columns - column, number < args.rows),
                 lane_index() > 0 && (C::kPacks == 1 ? column > 0 : in_chunk > 0)};
    if constexpr (C::kReordered) places[k].column = C::Rope::reordered(static_cast<u32>(column));
  }
  if constexpr (C::kAligned && !Has<C, Role::row_counts>) {
#pragma unroll
    for (int k = 0; k < C::kPacks && starts_early(args); ++k) prefetch_packs<kStreamRoles>(args, places[k]);
  }
  enter_stream_order(args);
  if constexpr (Has<C, Role::row_counts>) {
    const bool live = look_up(args, row);
#pragma unroll
    for (Place<C>& place : places) place.count = live ? place.count : 0;
    if (arch::ballot(places[0].count > 0) == 0) return stage.start(args);
  }

  Streams<C> streams[C::kPacks]{};
  FirstParameters<C> first_parameters[C::kPacks];
  LaterParameters<C> later_parameters[C::kPacks];
  // Only the angles need the position, so the streams should be in flight while it comes. The assembler puts their
  // loads off unless one branch holds both.
  constexpr bool kWaitsForPosition = LooksUp<C> && !Has<C, Role::row_counts>;
  if (!(kWaitsForPosition && C::kAligned) || number < args.rows) {
#pragma unroll
    for (int k = 0; k < C::kPacks; ++k) streams[k] = {args, places[k]};
    if constexpr (kWaitsForPosition) look_up(args, row);
  }
#pragma unroll
  for (int k = 0; k < C::kPacks; ++k) {
    places[k].row = row;
    first_parameters[k] = {args, places[k]};
    later_parameters[k] = {args, places[k]};
  }
  prefetch_ahead<C>(args);
  stage.start(args);
#pragma unroll
  for (int k = 0; k < C::kPacks; ++k) {
    stage.apply(args, places[k], streams[k], later_parameters[k],
                make_h(args, places[k], streams[k], first_parameters[k]));
  }
}

}  // namespace fusejit::kernels
