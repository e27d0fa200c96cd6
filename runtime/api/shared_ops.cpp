#include "runtime/api/shared_ops.hpp"

#include "runtime/api/state.hpp"

namespace fusejit::detail {

Op create_shared(const Runtime& runtime, std::string_view entry, Context context) {
  const auto state = RuntimeState::behind(runtime);
  const Entry spec = parse_op(entry);
  return std::get<Op>(prepare({&spec, 1}, {state, state->settings(), /*records=*/false}, context)[0]);
}

bool is_recording(const Runtime& runtime) { return RuntimeState::behind(runtime)->recorder.has_value(); }
bool is_recording(const Op& op) { return PreparedOp::behind(op).origin.runtime->recorder.has_value(); }

void record_call(const Runtime& runtime, std::string_view entry, Context context) {
  const auto state = RuntimeState::behind(runtime);
  if (state->recorder) state->recorder->add_call(parse_op(entry), device_of(context_or_default(context)).target);
}

}  // namespace fusejit::detail
