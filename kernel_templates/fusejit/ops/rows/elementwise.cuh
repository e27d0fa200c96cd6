// Ops without a reduction: one pack a thread. A row gets whole chunks of threads, of which a few may be idle. The width
// and the chunk's size come at launch. Where nothing depends on the column, a packed tensor comes as one long row.
#pragma once

#include <fusejit/access/indices.cuh>
#include <fusejit/pipeline.cuh>

namespace fusejit::kernels {

template <class C>
FUSEJIT_DEVICE void elementwise(const Arguments& args) {
  static_assert(C::Steps::stages() == 2 && C::Steps::reductions() == 0);
  typename C::Steps::Later::First stage;
  const i64 thread = static_cast<i64>(arch::block_index()) * C::kBlock + arch::thread_index();
  const i64 row = divide(thread >> args.lanes_log2, args.line_chunks);
  const i64 column = (thread - ((row * args.line_chunks.value) << args.lanes_log2)) * C::kPack;
  Place<C> place;
  place.row = trailing_row<C>(args, row);
  place.column = column;
  place.count = pack_count<C>(args.columns - column, row < args.rows);
  place.follows = lane_index() > 0 && column > 0;
  if constexpr (C::kReordered) place.column = C::Rope::reordered(static_cast<u32>(column));

  if (C::kAligned && !Has<C, Role::row_counts> && starts_early(args)) prefetch_packs<kStreamRoles>(args, place);
  enter_stream_order(args);
  if constexpr (LooksUp<C>) {
    if (!look_up(args, place.row)) place.count = 0;
    if (Has<C, Role::row_counts> && arch::ballot(place.count > 0) == 0) return stage.start(args);
  }
  const Streams<C> streams(args, place);
  const FirstParameters<C> first_parameters(args, place);
  const LaterParameters<C> later_parameters(args, place);
  stage.start(args);
  stage.apply(args, place, streams, later_parameters, make_h(args, place, streams, first_parameters));
}

}  // namespace fusejit::kernels
