#include "runtime/api/other_contexts.hpp"

#include <optional>

#include "runtime/driver/function.hpp"
#include "runtime/driver/stream_memory.hpp"

namespace fusejit::detail {

void OtherContexts::launch(const Op& op, const LaunchArgs& args, Stream stream) {
  try {
    op.launch(args, stream);
  } catch (const ForeignStream&) {
    Context context = context_of(stream, op.context());
    if (context == nullptr || gpu_of(context) != gpu_of(op.context())) throw;
    launch_in(context, op, args, stream);
  }
}

void OtherContexts::launch_in(Context context, const Op& op, LaunchArgs args, Stream stream) {
  const Op there = prepared_for(context, op);
  std::optional<StreamMemory> scratch;
  if (const std::size_t bytes = there.scratch_bytes(args.x.shape); bytes > args.scratch.bytes) {
    args.scratch = {scratch.emplace(bytes, context, stream).data(), bytes};
  }
  there.launch(args, stream);
}

Op OtherContexts::prepared_for(Context context, const Op& op) {
  const ContextId id = id_of(context);
  const std::scoped_lock lock(mutex_);
  if (!by_context_id_.contains(id)) by_context_id_.emplace(id, op.prepared_for(context));
  return by_context_id_.at(id);
}

}  // namespace fusejit::detail
