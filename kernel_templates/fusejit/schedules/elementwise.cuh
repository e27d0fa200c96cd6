// No reduction. A row is cut into chunks of kPacks packs a thread; the width and the threads on a chunk
// come at launch, and a packed tensor without per-column inputs comes as one long row.
#pragma once

#include <fusejit/stages/transform.cuh>
#include <fusejit/stages/write.cuh>

namespace fusejit::kernels {

template <class C>
FUSEJIT_DEVICE void elementwise(const Arguments& args) {
  const i64 thread = static_cast<i64>(arch::block_index()) * C::kBlock + arch::thread_index();
  const i64 chunk = thread >> args.lanes_log2;
  const i64 row_number = divide(chunk, args.row_parts);
  const Row row = trailing_row(args, row_number);
  const int step = C::kPack << args.lanes_log2;
  const int lane = arch::thread_index() & ((1 << args.lanes_log2) - 1);
  const i64 first = (chunk - row_number * args.row_parts.value) * step * C::kPacks + lane * C::kPack;

  Array<Place, C::kPacks> places;
#pragma unroll
  for (int k = 0; k < C::kPacks; ++k) {
    const i64 column = first + k * step;
    places[k] = {row, column, pack_count<C>(args.columns - column, row_number < args.rows)};
  }

  enter_stream_order(args);
  Array<Streams<C>, C::kPacks> streams;
#pragma unroll
  for (int k = 0; k < C::kPacks; ++k) streams[k] = {args, places[k]};
  Writer<C> writer(args);
#pragma unroll
  for (int k = 0; k < C::kPacks; ++k) {
    const Addends<C> addends(args, places[k]);
    const Parameters<C> parameters(args, places[k]);
    const Held<C> held = add<C>(args, streams[k], addends);
    store_residual<C>(args, places[k], held);
    writer.write(places[k], transform<C>(args, held, parameters));
  }
}

}  // namespace fusejit::kernels
