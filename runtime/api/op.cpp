#include <fusejit/fusejit.hpp>

#include "runtime/api/state.hpp"
#include "runtime/support/errors.hpp"

namespace fusejit {
namespace detail {
namespace {

// False if the launch is too large for the stream's context.
bool launch_within(const Capacity& capacity, const PreparedOp& prepared, const OperandList& operands, Stream stream) {
  Binding binding = prepared.bound->bind(operands, capacity);
  const Geometry& geometry = binding.geometry;
  if (geometry.blocks == 0) return true;
  const Launch launch = prepared.launch_of(geometry);
  void* arguments = binding.arguments.data();
  for (int done = 0;
       launch_function(prepared.functions[geometry.kernel], prepared.context, launch, stream, &arguments);) {
    if (++done == geometry.launches) return true;
    prepared.bound->advance(binding);
  }
  return false;
}

}  // namespace

const OpSpec& spec_of(const Op& op) { return bound_of(op).spec; }

// The stream's context is asked for beforehand, because a capture takes a launch that is too large, and the graph
// fails later. A limit that no query shows is still caught by the driver's refusal.
void launch(const Op& op, const OperandList& operands, Stream stream) {
  const PreparedOp& prepared = PreparedOp::behind(op);
  const Capacity& own = prepared.bound->capacity;
  try {
    CUcontext context = prepared.capacities.matter() ? context_of(stream, prepared.context) : prepared.context;
    const bool launched = context == prepared.context
                              ? launch_within(own, prepared, operands, stream)
                              : launch_within(prepared.capacities.of(context), prepared, operands, stream);
    if (!launched) launch_within(own.for_lone_blocks(), prepared, operands, stream);
  } catch (const ForeignStream& error) {
    throw ForeignStream(fmt::format("{}: {}", describe(spec_of(op)), error.what()));
  } catch (const Error&) {
    rethrow_within(describe(spec_of(op)));
  }
}

}  // namespace detail

void Op::launch(const LaunchArgs& args, Stream stream) const {
  detail::launch(*this, detail::operands_of(args), stream);
}

template <class Args>
  requires kIsFamilyArgs<Args>
void Op::launch(const Args& args, Stream stream) const {
  detail::launch(*this, detail::operands_of(args), stream);
}

#define FUSEJIT_ROW(Args) template void Op::launch(const Args&, Stream) const;
FUSEJIT_FAMILY_ROWS(ARGS, FUSEJIT_ROW)
#undef FUSEJIT_ROW

std::size_t Op::scratch_bytes(const Dims& shape) const {
  try {
    check_x_shape(prepared_->bound->spec, shape);
    return prepared_->bound->scratch_bytes(shape);
  } catch (const Error&) {
    detail::rethrow_within(describe(prepared_->bound->spec));
  }
}

std::vector<NamedTensor> Op::outputs(const Dims& shape) const {
  const detail::BoundOp& op = *prepared_->bound;
  detail::within(describe(op.spec), [&] { check_x_shape(op.spec, shape); });
  std::vector<NamedTensor> all;
  for (const detail::TensorRule& rule : op.rules) {
    if (!detail::kShapedOutputs.has(rule.role)) continue;
    all.push_back(
        {name_of(rule.role), {nullptr, rule.dtype, sizes_by(rule.shape, shape), sizes_by(rule.strides, shape)}});
  }
  return all;
}

Op Op::prepared_for(Context context) const { return prepare_op(prepared_->bound->spec, prepared_->origin, context); }

const std::string& Op::name() const { return prepared_->bound->spec.name; }
Context Op::context() const { return prepared_->context; }

}  // namespace fusejit
