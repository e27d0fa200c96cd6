#include <fusejit/op.hpp>

#include "runtime/api/spec_of.hpp"
#include "runtime/api/state.hpp"
#include "runtime/dispatch/bind_heads.hpp"
#include "runtime/dispatch/checks.hpp"
#include "runtime/driver/function.hpp"
#include "runtime/support/errors.hpp"

namespace fusejit {
namespace {

void launch_kernel(const detail::PreparedOp& prepared, const detail::Geometry& geometry, bool cooperative,
                   Stream stream, void* arguments) {
  if (geometry.blocks == 0) return;
  const detail::BoundOp& op = prepared.bound;
  const detail::Launch launch{.shape = {.grid = {static_cast<std::uint32_t>(geometry.blocks)},
                                        .block = {static_cast<std::uint32_t>(geometry.threads)},
                                        .shared_bytes = static_cast<std::uint32_t>(geometry.shared_bytes)},
                              .cluster = geometry.cluster,
                              .dependent = op.spec.pdl && op.plan.target.has_dependent_launch(),
                              .cooperative = cooperative};
  detail::launch_function(prepared.functions[geometry.kernel], prepared.context, launch, stream, &arguments);
}

[[gnu::noinline]] void launch_heads(const detail::PreparedOp& prepared, const LaunchArgs& args, Stream stream) {
  detail::HeadBinding binding = detail::bind_heads(prepared.bound, args);
  launch_kernel(prepared, binding.geometry, false, stream, &binding.arguments);
}

void launch_steps(const detail::PreparedOp& prepared, const LaunchArgs& args, Stream stream) {
  detail::Binding binding = detail::bind_launch(prepared.bound, args);
  kernels::TeamArguments& team = binding.arguments.team;
  const auto launch_phase = [&](kernels::Phase phase) {
    team.phase = phase;
    launch_kernel(prepared, binding.geometry, team.link == kernels::Link::grid, stream, &binding.arguments);
  };
  if (team.link == kernels::Link::launches) {
    launch_phase(kernels::Phase::reduce);
    launch_phase(kernels::Phase::apply);
  } else {
    launch_phase(kernels::Phase::both);
  }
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
