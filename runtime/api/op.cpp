#include <fusejit/op.hpp>

#include "runtime/api/state.hpp"
#include "runtime/dispatch/checks.hpp"
#include "runtime/driver/function.hpp"
#include "runtime/support/errors.hpp"

namespace fusejit {

void Op::launch(const LaunchArgs& args, Stream stream) const {
  const detail::BoundOp& op = prepared_->bound;
  try {
    detail::Binding binding = detail::bind_launch(op, args);
    const detail::Geometry& geometry = binding.geometry;
    if (geometry.blocks == 0) return;
    const detail::Launch launch{.shape = {.grid = {static_cast<std::uint32_t>(geometry.blocks)},
                                          .block = {static_cast<std::uint32_t>(geometry.threads)},
                                          .shared_bytes = static_cast<std::uint32_t>(geometry.shared_bytes)},
                                .cluster = geometry.cluster,
                                .dependent = op.spec.pdl && op.plan.target.has_dependent_launch(),
                                .cooperative = binding.arguments.team.link == kernels::Link::grid};
    void* arguments = &binding.arguments;
    const auto launch_phase = [&](kernels::Phase phase) {
      binding.arguments.team.phase = phase;
      detail::launch_function(prepared_->functions[geometry.kernel], prepared_->context, launch, stream, &arguments);
    };
    if (binding.arguments.team.link == kernels::Link::launches) {
      launch_phase(kernels::Phase::reduce);
      launch_phase(kernels::Phase::apply);
    } else {
      launch_phase(kernels::Phase::both);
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
  for (const detail::Role role : spec.tensors.among(detail::kOutputs)) {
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
