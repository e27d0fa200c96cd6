// No reduction: one pack a thread. A row is cut into chunks of a power of two of packs. The width and the chunk
// come at launch, and a packed tensor without per-column inputs comes as one long row.
#pragma once

#include <fusejit/stages/transform.cuh>
#include <fusejit/stages/write.cuh>

namespace fusejit::kernels {

template <class C>
FUSEJIT_DEVICE void elementwise(const Arguments& args) {
  const i64 thread = static_cast<i64>(arch::block_index()) * C::kBlock + arch::thread_index();
  const i64 row = divide(thread >> args.lanes_log2, args.row_parts);
  const i64 column = (thread - ((row * args.row_parts.value) << args.lanes_log2)) * C::kPack;
  const Place<C> place{trailing_row<C>(args, row), column, pack_count<C>(args.columns - column, row < args.rows),
                       lane_index() > 0 && column > 0};

  if (C::kAligned && starts_early(args)) prefetch_packs<C, Role::x, Role::residual>(args, place);
  enter_stream_order(args);
  const Streams<C> streams(args, place);
  const Addends<C> addends(args, place);
  const Parameters<C> parameters(args, place);
  Writer<C> writer(args);
  const Held<C> held = add<C>(args, streams, addends);
  store_residual<C>(args, place, held);
  writer.write(place, transform<C>(args, held, parameters));
}

}  // namespace fusejit::kernels
