#include <fusejit/op.hpp>

#include "runtime/api/spec_of.hpp"
#include "runtime/api/state.hpp"
#include "runtime/dispatch/bind_heads.hpp"
#include "runtime/dispatch/checks.hpp"
#include "runtime/driver/function.hpp"
#include "runtime/support/errors.hpp"

namespace fusejit {
namespace {

// False if the launch is too large for the stream's context.
bool launch_kernel(const detail::PreparedOp& prepared, const detail::Geometry& geometry, bool cooperative,
                   Stream stream, void* arguments) {
  if (geometry.blocks == 0) return true;
  const detail::BoundOp& op = prepared.bound;
  const detail::Launch launch{.shape = {.grid = {static_cast<std::uint32_t>(geometry.blocks)},
                                        .block = {static_cast<std::uint32_t>(geometry.threads)},
                                        .shared_bytes = static_cast<std::uint32_t>(geometry.shared_bytes)},
                              .cluster = geometry.cluster,
                              .dependent = op.spec.pdl && op.plan.target.has_dependent_launch(),
                              .cooperative = cooperative};
  return detail::launch_function(prepared.functions[geometry.kernel], prepared.context, launch, stream, &arguments);
}

[[gnu::noinline]] void launch_heads(const detail::PreparedOp& prepared, const LaunchArgs& args, Stream stream) {
  detail::HeadBinding binding = detail::bind_heads(prepared.bound, args);
  launch_kernel(prepared, binding.geometry, false, stream, &binding.arguments);
}

bool launch_phases(const detail::PreparedOp& prepared, detail::Binding binding, Stream stream) {
  kernels::TeamArguments& team = binding.arguments.team;
  const auto launch_phase = [&](kernels::Phase phase) {
    team.phase = phase;
    return launch_kernel(prepared, binding.geometry, team.link == kernels::Link::grid, stream, &binding.arguments);
  };
  if (team.link != kernels::Link::launches) return launch_phase(kernels::Phase::both);
  return launch_phase(kernels::Phase::reduce) && launch_phase(kernels::Phase::apply);
}

[[gnu::noinline]] bool launch_within(const detail::Capacity& capacity, const detail::PreparedOp& prepared,
                                     const LaunchArgs& args, Stream stream) {
  return launch_phases(prepared, detail::bind_launch(prepared.bound, args, capacity), stream);
}

// The stream's context is asked for beforehand, because a capture takes a launch that is too large, and the graph
// fails later. A limit that no query shows is still caught by the driver's refusal.
void launch_steps(const detail::PreparedOp& prepared, const LaunchArgs& args, Stream stream) {
  const detail::BoundOp& op = prepared.bound;
  CUcontext context = prepared.elsewhere ? detail::context_of(stream, prepared.context) : prepared.context;
  const bool launched = context == prepared.context
                            ? launch_phases(prepared, detail::bind_launch(op, args), stream)
                            : launch_within(prepared.elsewhere->of(context, op.plan, prepared.functions, op.capacity),
                                            prepared, args, stream);
  if (!launched) launch_within(op.capacity.for_lone_blocks(), prepared, args, stream);
}

}  // namespace

const detail::OpSpec& detail::spec_of(const Op& op) { return PreparedOp::behind(op).bound.spec; }

void Op::launch(const LaunchArgs& args, Stream stream) const {
  const detail::BoundOp& op = prepared_->bound;
  try {
    if (op.spec.kind == OpKind::qkv) {
      launch_heads(*prepared_, args, stream);
    } else {
      launch_steps(*prepared_, args, stream);
    }
  } catch (const detail::ForeignStream& error) {
    throw detail::ForeignStream(fmt::format("{}: {}", describe(op.spec), error.what()));
  } catch (const Error&) {
    detail::rethrow_within(describe(op.spec));
  }
}

std::size_t Op::scratch_bytes(const Dims& shape) const {
  try {
    return detail::scratch_bytes(prepared_->bound, shape);
  } catch (const Error&) {
    detail::rethrow_within(describe(prepared_->bound.spec));
  }
}

std::vector<NamedTensor> Op::outputs(const Dims& shape) const {
  const detail::OpSpec& spec = prepared_->bound.spec;
  try {
    check_x_shape(spec, shape);
  } catch (const Error&) {
    detail::rethrow_within(describe(spec));
  }
  std::vector<NamedTensor> all;
  for (const detail::Role role : spec.tensors.among(detail::kShapedOutputs)) {
    all.push_back({detail::name_of(role),
                   {nullptr, dtype_of(spec, role), shape_of(spec, role, shape), strides_of(spec, role, shape)}});
  }
  return all;
}

Op Op::prepared_for(Context context) const {
  const detail::Entry entry = prepared_->bound.spec;
  return std::get<Op>(detail::prepare({&entry, 1}, prepared_->origin, context)[0]);
}

const std::string& Op::name() const { return prepared_->bound.spec.name; }
Context Op::context() const { return prepared_->context; }

}  // namespace fusejit
