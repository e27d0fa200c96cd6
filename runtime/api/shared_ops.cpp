#include "runtime/api/shared_ops.hpp"

#include "runtime/api/state.hpp"

namespace fusejit::detail {

Op create_shared(const Runtime& runtime, std::string_view entry, Context context) {
  const auto state = RuntimeState::behind(runtime);
  return prepare_op(parse_op(entry), {state, state->settings(), /*records=*/false}, context);
}

bool is_recording(const Runtime& runtime) { return RuntimeState::behind(runtime)->recorder.has_value(); }
bool is_recording(const Op& op) { return PreparedOp::behind(op).origin.runtime->recorder.has_value(); }

void record_call(const Runtime& runtime, std::string_view entry, const OperandList& call, Context context) {
  const OpSpec spec = parse_op(entry);
  const Scalars scalars = overridden_scalars(spec, default_scalars(spec), scalars_taken(spec), call);
  RuntimeState::behind(runtime)->recorder.value().add_call(with_scalars(spec, scalars, call.scalars()),
                                                           device_of(context_or_default(context)).target);
}

}  // namespace fusejit::detail
