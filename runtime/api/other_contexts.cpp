#include "runtime/api/other_contexts.hpp"

#include <optional>

#include "runtime/driver/function.hpp"
#include "runtime/driver/stream_memory.hpp"

namespace fusejit::detail {

void OtherContexts::launch(const Op& op, OperandList& operands, std::size_t scratch_bytes, Stream stream) {
  std::optional<StreamMemory> scratch;
  if (scratch_bytes > operands.scratch.bytes) {
    operands.scratch = {scratch.emplace(scratch_bytes, op.context(), stream).data(), scratch_bytes};
  }
  try {
    detail::launch(op, operands, stream);
  } catch (const ForeignStream&) {
    Context context = context_of(stream, op.context());
    if (context == nullptr || context == op.context() || gpu_of(context) != gpu_of(op.context())) throw;
    const Op there = prepared_for(context, op);
    launch(there, operands, there.scratch_bytes(operands[Role::x].shape), stream);
  }
}

Op OtherContexts::prepared_for(Context context, const Op& op) {
  const ContextId id = id_of(context);
  const std::scoped_lock lock(mutex_);
  if (!by_context_id_.contains(id)) by_context_id_.emplace(id, op.prepared_for(context));
  return by_context_id_.at(id);
}

}  // namespace fusejit::detail
